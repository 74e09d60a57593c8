"""Adapts vLLM's adaptive verification, which decides how many draft tokens a step verifies."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import vllm

from opencompass_fastvllm.engine import internals, tuning_cache
from opencompass_fastvllm.engine.extensions import figures

# vLLM would time each token with its own long context, but draft tokens share their sequence's.
TIMED_CONTEXT = 64
STEP_FIGURES = ("plain_ms", "drafting_ms", "draft_tokens")
CURVES = ("draft", "verify")
# On a large model, a step of this many tokens takes about twice as long as a step of one.
TOKENS_THAT_DOUBLE_A_STEP = 128
# In a test, a smaller step is made to cost more, so that even unlikely draft tokens fill it.
CHEAPEST_STEP = 12


class Budget(internals.AdaptiveVerificationManager):
    engine: ClassVar[list[str]]
    cost_tables: Any
    _file: Path
    _settled: tuning_cache.Timings | None
    _measured_costs: Any

    def batches_to_profile(self, capture_sizes: list[int]) -> Iterator[dict[str, int]]:
        gpu = torch.cuda.get_device_name()
        self._file = tuning_cache.file_for("steps", gpu, self.engine, capture_sizes)
        # Every rank must run the same steps, whatever another replica writes meanwhile.
        settled = tuning_cache.settled_timings(self._file)
        self._settled = internals.get_tp_group().broadcast_object(settled, src=0)
        for batch in super().batches_to_profile(capture_sizes):
            # Larger steps are prefills, which take seconds to time and cost in proportion.
            if not self._settled and batch["num_tokens"] <= 4 * capture_sizes[-1]:
                yield batch | {"context_len": TIMED_CONTEXT}

    def set_cost_curves(self, draft_curve: list[Any], verify_curve: list[Any]) -> None:
        measured = {
            f"{name} {size}": ms
            for name, curve in zip(CURVES, (draft_curve, verify_curve), strict=True)
            for size, ms in curve
        }
        curves: dict[str, list[tuple[int, float]]] = {name: [] for name in CURVES}
        for key, ms in (self._settled or tuning_cache.add_timings(self._file, measured)).items():
            name, size = key.split()
            curves[name].append((int(size), ms))
        super().set_cost_curves(*map(sorted, curves.values()))
        self._measured_costs = self.cost_tables

    def assume_cheap_drafts(self, assume: bool) -> None:
        """Switch to step costs that verify many draft tokens, as a test needs, or switch back."""
        drafting, verifying = self._measured_costs
        extra = np.abs(np.arange(len(verifying)) - CHEAPEST_STEP) / TOKENS_THAT_DOUBLE_A_STEP
        cheap = np.zeros_like(drafting), 1 + extra
        self.cost_tables = cheap if assume else self._measured_costs

    def get_num_tokens(self, *step: Any, **named: Any) -> int:
        """Record vLLM's decision. The arguments differ between versions, so they are not read."""
        tokens: int = super().get_num_tokens(*step, **named)
        requests, _, drafts = self._batch_budget
        if tokens - drafts == len(requests):  # a step without prefill
            costs = self.cost_tables[1]
            amounts = float(costs[tokens - drafts]), float(costs[tokens]), drafts
            for name, amount in zip(STEP_FIGURES, amounts, strict=True):
                figures[name] = figures.get(name, 0) + amount
        return tokens


def forget_steps() -> None:
    figures.update(dict.fromkeys(STEP_FIGURES, 0))


def install(config: Any) -> None:
    model, cache = config.model_config, config.cache_config
    facts = (
        vllm.__version__, model.hf_text_config.to_json_string(), model.dtype, model.quantization,
        cache.cache_dtype, config.attention_config.backend, config.num_speculative_tokens,
        config.parallel_config.tensor_parallel_size, config.scheduler_config.max_num_seqs,
    )  # fmt: skip
    Budget.engine = list(map(str, facts))
    internals.replace("AdaptiveVerificationManager", Budget)
