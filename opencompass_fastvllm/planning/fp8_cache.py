"""Warnings about an FP8 KV cache."""

from collections.abc import Iterator, Mapping
from typing import Any

from opencompass_fastvllm.planning.gpus import GpuSpec
from opencompass_fastvllm.planning.shapes import language_model

SMALL_QWEN2_HIDDEN = 3584  # the hidden size of Qwen2 7B, the largest that the bug report names


def is_asked_for(engine: Mapping[str, Any]) -> bool:
    return "fp8" in str(engine.get("kv_cache_dtype"))


def harm_to(config: Mapping[str, Any]) -> str | None:
    """Return a warning if an FP8 KV cache is known to harm this model."""
    text = language_model(config)
    hidden = text.get("hidden_size")
    is_small = isinstance(hidden, int) and hidden <= SMALL_QWEN2_HIDDEN
    if not (is_small and str(text.get("model_type")).startswith("qwen2")):
        return None
    return (
        "An FP8 KV cache is reported to make Qwen2 models of 7B or less repeat themselves and "
        "write nonsense (QwenLM/Qwen3#840), and this model has that architecture. Leave "
        "kv_cache_dtype unset, or compare the score with a run that leaves it unset."
    )


def cautions(
    config: Mapping[str, Any], gpu: GpuSpec | None, engine: Mapping[str, Any]
) -> Iterator[str]:
    if not is_asked_for(engine):
        return
    if harm := harm_to(config):
        yield harm
    has_own_backend = engine.get("attention_backend") or engine.get("attention_config")
    if gpu and gpu.runs_our_kernels and not (gpu.hopper or has_own_backend):
        yield (
            f"On Ada and Ampere GPUs such as the {gpu.name}, FlashAttention cannot read an FP8 "
            "KV cache, so kv_cache_dtype also changes the attention backend, and with it speed "
            "and rounding. Set attention_backend to choose which."
        )
