"""How many drafts a step checks. vLLM weighs their chances against step times from this card."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import vllm
from vllm.distributed.parallel_state import get_tp_group
from vllm.v1.worker.gpu.spec_decode import adaptive_verification

from opencompass_fastvllm.engine import remembered
from opencompass_fastvllm.engine.extensions import figures

# vLLM would time each token with a long context of its own. Drafts share their sequence's.
TIMED_CONTEXT = 64
STEP_FIGURES = ("plain_ms", "drafting_ms")
# vLLM times its steps twice, and the second must not take the first for an earlier engine's.
_at_start = functools.cache(remembered.recall)


class Budget(adaptive_verification.AdaptiveVerificationManager):
    engine: ClassVar[list[str]]
    _file: Path
    _curves: Any

    def batches_to_profile(self, capture_sizes: list[int]) -> Iterator[dict[str, int]]:
        self._file = remembered.file_for("steps", self.engine, capture_sizes)
        # Every rank must run the same steps, whatever another replica writes meanwhile.
        self._curves = get_tp_group().broadcast_object(_at_start(self._file), src=0)
        for batch in super().batches_to_profile(capture_sizes):
            # Longer steps are prompts, take seconds to time, and cost in proportion.
            if not self._curves and batch["num_tokens"] <= 4 * capture_sizes[-1]:
                yield batch | {"context_len": TIMED_CONTEXT}

    def set_cost_curves(self, draft_curve: list[Any], verify_curve: list[Any]) -> None:
        curves = self._curves or (draft_curve, verify_curve)
        super().set_cost_curves(*curves)
        remembered.keep(self._file, curves)

    def get_num_tokens(
        self, num_tokens_per_req: dict[str, int], draft_tokens: dict[str, list[int]]
    ) -> int:
        tokens: int = super().get_num_tokens(num_tokens_per_req, draft_tokens)
        plain = sum(num_tokens_per_req.values()) - sum(map(len, draft_tokens.values()))
        if plain == len(num_tokens_per_req):  # a step that reads no prompt
            for name, size in zip(STEP_FIGURES, (plain, tokens), strict=True):
                figures[name] = figures.get(name, 0) + float(self.cost_tables[1][size])
        return tokens


def forget_steps() -> None:
    figures.update(dict.fromkeys(STEP_FIGURES, 0))


def install(config: Any) -> None:
    """vLLM has no setting for the class that it builds."""
    model, cache = config.model_config, config.cache_config
    facts = (
        vllm.__version__, model.hf_text_config.to_json_string(), model.dtype, model.quantization,
        cache.cache_dtype, config.attention_config.backend, config.num_speculative_tokens,
        config.parallel_config.tensor_parallel_size, config.scheduler_config.max_num_seqs,
    )  # fmt: skip
    Budget.engine = list(map(str, facts))
    adaptive_verification.AdaptiveVerificationManager = Budget
