"""A vLLM plugin that makes a model with no weights say a workload's scripts."""

from functools import cache
from pathlib import Path

import torch

from opencompass_fastvllm.replicas.installed import takes_extensions

# Drawn like this, 12 bits hold all but as many weights as in SmolLM3-3B (benchmarks.round_trip).
SPREAD, EXTRA_EXCEPTIONS = 0.02, 0.0


def register() -> None:
    from vllm import LLMEngine, ModelRegistry

    if not takes_extensions():  # 0.35 replays traces itself, and has no Qwen2 class to extend
        ModelRegistry.register_model("ReplayQwen2", "benchmarks.replay_model:ReplayQwen2")
        return
    _draw_weights_like_real_ones()
    add_request = LLMEngine.add_request

    def scripted(engine, request_id, prompt, params, *args, **kwargs):
        if script := _script(Path(engine.model_config.model, "replay.pt")):
            offsets, tokens = script
            said = prompt["prompt_token_ids"]
            start = offsets[said[-1]] + len(said) - 1
            params = params.clone()
            rest = tokens[start : tokens.index(0, start) + 1]
            params.trace_decode_token_ids = rest[: params.max_tokens]
        return add_request(engine, request_id, prompt, params, *args, **kwargs)

    LLMEngine.add_request = scripted


@cache
def _script(file: Path) -> tuple[list[int], list[int]] | None:
    if not file.exists():
        return None
    tables = torch.load(file)
    return tables["offset"].tolist(), tables["tokens"].tolist()


def _draw_weights_like_real_ones() -> None:
    from vllm.model_executor.model_loader import dummy_loader

    uniform = dummy_loader.initialize_single_dummy_weight

    @torch.no_grad()
    def normal(tensor, **options):
        if tensor.dim() != 2 or tensor.dtype != torch.bfloat16 or tensor.is_meta:
            return uniform(tensor, **options)
        flat = tensor.data.normal_(0, SPREAD).view(-1)
        tiny = torch.randint(len(flat), [int(EXTRA_EXCEPTIONS * len(flat))], device=flat.device)
        flat[tiny] *= 2**-20

    dummy_loader.initialize_single_dummy_weight = normal
