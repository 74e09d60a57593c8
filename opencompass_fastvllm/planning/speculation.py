"""The gain of speculative decoding, and where it may be turned on. See docs/speed.md."""

import math
from collections.abc import Mapping
from typing import Any

from opencompass_fastvllm.planning.gpus import GpuSpec
from opencompass_fastvllm.planning.shapes import Shape
from opencompass_fastvllm.settings.extensions import (
    ATTENTION,
    DRAFTER,
    FP8_CACHES,
    HEAD_SIZES,
    OUR_DRAFTS,
    SPECULATION,
    SPLIT_ATTENTION,
    draft_method,
)

SPECULATION_KWARGS = (SPECULATION, "spec_method", "spec_model", "spec_tokens")
MTP_CONFIG = {"method": "mtp", "num_speculative_tokens": 2, "enable_adaptive_verification": True}
# The share of our drafter's full gain, by draft tokens verified. The engine picks the number.
GAIN_BY_DEPTH = {0: 0.0, 1: 0.53, 2: 0.76, 3: 0.87, 4: 0.92, 8: 1.0}
# Tokens a step rise by this share once the drafter has seen an earlier repeat of the question.
GAIN_FROM_REPEATS = 0.15
# Speculative decoding needs full CUDA graphs, and our worker extension to read its statistics.
CLASHING_KWARGS = (
    "attention_config", "compilation_config", "enforce_eager", "logits_processors",
    "worker_extension_cls",
)  # fmt: skip


def tokens_per_step(length: float, depth: int, repeats: float = 1) -> float:
    """Return the mean tokens a step over an output of this length, fitted to QwQ's outputs.

    A longer output repeats itself more, so more of its draft tokens are accepted.
    """
    first = 1 + min(0.9, 0.08 * math.log2(max(1, length / 9)))
    mean = first * (1 + GAIN_FROM_REPEATS * max(0, 1 - 1 / repeats))
    return 1 + GAIN_BY_DEPTH[depth] * (mean - 1)


def is_given(engine: Mapping[str, Any]) -> bool:
    """Return whether the user has configured speculative decoding."""
    return any(engine.get(name) for name in SPECULATION_KWARGS)


def has_draft_model(shape: Shape, engine: Mapping[str, Any]) -> bool:
    """Return whether draft tokens would come from anything but our drafter."""
    return draft_method(engine) != DRAFTER if is_given(engine) else shape.has_mtp_head


def config_for(shape: Shape) -> dict[str, Any]:
    return dict(MTP_CONFIG if shape.has_mtp_head else OUR_DRAFTS)


def untested(shape: Shape, given: Mapping[str, Any]) -> dict[str, object]:
    """Return, for each kind of model that we have not tested, whether this is one."""
    so = "and we have not tested it on such a model"
    return {
        f"the model has experts, {so}": shape.expert_parameters and not shape.has_mtp_head,
        f"the model has a vision tower, {so}": shape.vision_parameters,
        f"the model has sliding windows, {so}": shape.sliding,
        f"the model has latent or linear attention, {so}": shape.latent_or_linear,
        "the model has a LoRA adapter, and we have not tested it with one": given.get(
            "enable_lora"
        ),
    }


def obstacle(shape: Shape, gpu: GpuSpec, given: Mapping[str, Any]) -> str | None:
    """Return why speculative decoding may not be turned on, or None."""
    obstacles = {
        **{
            f"model_kwargs has {name}={given.get(name)}": name in given
            for name in SPECULATION_KWARGS
        },
        **untested(shape, given),
        "it does not work with pipeline parallelism": (given.get("pipeline_parallel_size") or 1)
        > 1,
        **{f"model_kwargs sets {name}": given.get(name) for name in CLASHING_KWARGS},
        f"model_kwargs sets {ATTENTION}": given.get(ATTENTION) not in (None, SPLIT_ATTENTION),
    }
    if not gpu.hopper and (problem := attention_obstacle(shape, gpu, given)):
        obstacles[f"on this GPU it needs our attention backend, and {problem}"] = True
    return next((reason for reason, applies in obstacles.items() if applies), None)


def attention_obstacle(shape: Shape, gpu: GpuSpec, given: Mapping[str, Any]) -> str | None:
    """Return why our attention backend cannot be used, or None."""
    caches = ("auto", "bfloat16", "float16", *(FP8_CACHES if gpu.fp8 else ()))
    cache = given.get("kv_cache_dtype") or "auto"
    obstacles = {
        "the GPU is not Ampere, Ada or Hopper": not gpu.runs_our_kernels,
        "the model has latent or linear attention": shape.latent_or_linear,
        f"the model's heads have the size {shape.head_size}": shape.head_size not in HEAD_SIZES,
        "the model does not run in 16 bits": shape.value_bytes != 2,
        f"the KV cache is {cache}": cache not in caches,
        "model_kwargs sets attention_config": given.get("attention_config"),
        "model_kwargs sets worker_extension_cls": given.get("worker_extension_cls"),
    }
    return next((reason for reason, applies in obstacles.items() if applies), None)
