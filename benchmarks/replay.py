"""A vLLM plugin that makes a model with no weights generate a workload's scripted outputs."""

import json
import sys
from functools import cache
from pathlib import Path

import torch

from benchmarks.probes import is_a_probe
from benchmarks.shapes import VOCABULARY
from opencompass_fastvllm.replicas.installed import takes_extensions

# Packing then finds 0.008% of exceptions, a little over SmolLM3-3B's (benchmarks.round_trip).
SPREAD = 0.02
# A real model's logits are far apart, so top-p keeps a few tokens. vLLM's top-p kernel is far
# slower for a row that keeps more than 64, and every verified draft token would pay for that.
LOGIT_SPREAD = 12.0
# Random weights with such logits magnify rounding: their self-test gives a KL of 0.02.
MOST_KL = 0.1


def register() -> None:
    from vllm import LLMEngine, ModelRegistry

    if not takes_extensions():  # 0.35 replays traces itself, and has no Qwen2 class to extend
        ModelRegistry.register_model("ReplayQwen2", "benchmarks.replay_model:ReplayQwen2")
        return
    _draw_weights_like_real_ones()
    if self_test := sys.modules.get("opencompass_fastvllm.engine.self_test"):
        self_test.MOST_KL = MOST_KL
    add_request = LLMEngine.add_request

    def scripted(engine, request_id, prompt, params, *args, **kwargs):
        if not is_a_probe(request_id) and (
            rest := _rest_of_script(
                Path(engine.model_config.model), list(prompt["prompt_token_ids"])
            )
        ):
            params = params.clone()
            params.trace_decode_token_ids = rest[: params.max_tokens]
        return add_request(engine, request_id, prompt, params, *args, **kwargs)

    LLMEngine.add_request = scripted


def _rest_of_script(model: Path, so_far: list[int]) -> list[int] | None:
    if (model / "replay.json").exists():
        for prompt, output in _real_scripts(model):
            if so_far[: len(prompt)] == prompt:
                return output[len(so_far) - len(prompt) :]
        raise RuntimeError("A request begins with none of the workload's prompts.")
    if (model / "replay.pt").exists():
        offsets, tokens = _made_up_scripts(model)
        start = offsets[so_far[-1]] + len(so_far) - 1
        return tokens[start : tokens.index(0, start) + 1]
    return None


@cache
def _real_scripts(model: Path) -> list[list[list[int]]]:
    return json.loads((model / "replay.json").read_bytes())


@cache
def _made_up_scripts(model: Path) -> tuple[list[int], list[int]]:
    tables = torch.load(model / "replay.pt")
    return tables["offset"].tolist(), tables["tokens"].tolist()


def spread_of(rows: int, columns: int) -> float:
    return LOGIT_SPREAD / columns**0.5 if rows == VOCABULARY else SPREAD


def _draw_weights_like_real_ones() -> None:
    from vllm.model_executor.model_loader import dummy_loader

    uniform = dummy_loader.initialize_single_dummy_weight

    @torch.no_grad()
    def normal(tensor, **options):
        if tensor.dim() != 2 or tensor.dtype != torch.bfloat16 or tensor.is_meta:
            return uniform(tensor, **options)
        tensor.data.normal_(0, spread_of(*tensor.shape))

    dummy_loader.initialize_single_dummy_weight = normal
