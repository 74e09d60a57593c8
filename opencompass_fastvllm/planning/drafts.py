"""Speculative decoding: what it yields, and where we turn it on. docs/speed.md has the reasons."""

import math
from collections.abc import Mapping
from typing import Any

from opencompass_fastvllm.planning.gpus import Card
from opencompass_fastvllm.planning.shapes import Shape
from opencompass_fastvllm.settings.extensions import (
    ATTENTION,
    FP8_CACHES,
    HEAD_SIZES,
    OUR_DRAFTS,
    SPECULATION,
    SPLIT_ATTENTION,
)

SPELLINGS = (SPECULATION, "spec_method", "spec_model", "spec_tokens")
OWN_HEAD = {"method": "mtp", "num_speculative_tokens": 2, "enable_adaptive_verification": True}
# Of our drafter's whole gain, the share from verifying this many tokens. A run picks by itself.
GAIN_BY_DEPTH = {0: 0.0, 1: 0.53, 2: 0.76, 3: 0.87, 4: 0.92, 8: 1.0}
# Speculation needs whole-model CUDA graphs, and a way to ask the workers for their figures.
CLASHING_KWARGS = (
    "attention_config", "compilation_config", "enforce_eager", "logits_processors",
    "worker_extension_cls",
)  # fmt: skip


def tokens_a_step(length: float, depth: int) -> float:
    """Over a whole output of QwQ's. The more it has generated, the more it repeats."""
    return 1 + GAIN_BY_DEPTH[depth] * min(0.9, 0.08 * math.log2(max(1, length / 9)))


def is_given(engine: Mapping[str, Any]) -> bool:
    """Whether the user has brought speculation of their own."""
    return any(engine.get(name) for name in SPELLINGS)


def config_for(shape: Shape) -> dict[str, Any]:
    return dict(OWN_HEAD if shape.predicts_ahead else OUR_DRAFTS)


def obstacle(shape: Shape, card: Card, given: Mapping[str, Any]) -> str | None:
    """Why we may not turn speculation on, if anything forbids it."""
    untested = "and we have not tested it on such a model"
    obstacles = {
        **{f"model_kwargs has {name}={given.get(name)}": name in given for name in SPELLINGS},
        f"the model has experts, {untested}": shape.expert_parameters and not shape.predicts_ahead,
        f"the model has a vision tower, {untested}": shape.vision_parameters,
        f"the model has sliding windows, {untested}": shape.sliding,
        f"the model has latent or linear attention, {untested}": shape.latent_or_linear,
        "the model has an adapter, and we have not tested it with one": given.get("enable_lora"),
        "it does not work with pipeline parallelism": (given.get("pipeline_parallel_size") or 1)
        > 1,
        **{f"model_kwargs sets {name}": given.get(name) for name in CLASHING_KWARGS},
        f"model_kwargs sets {ATTENTION}": given.get(ATTENTION) not in (None, SPLIT_ATTENTION),
    }
    if not card.hopper and (problem := attention_obstacle(shape, card, given)):
        obstacles[f"on this GPU it needs our attention, and {problem}"] = True
    return next((reason for reason, holds in obstacles.items() if holds), None)


def attention_obstacle(shape: Shape, card: Card, given: Mapping[str, Any]) -> str | None:
    """Why our attention cannot verify draft tokens here, if it cannot."""
    caches = ("auto", "bfloat16", "float16", *(FP8_CACHES if card.fp8 else ()))
    cache = given.get("kv_cache_dtype") or "auto"
    obstacles = {
        "the GPU is not Ampere, Ada or Hopper": not card.runs_our_kernels,
        "the model has latent or linear attention": shape.latent_or_linear,
        f"the model's heads have the size {shape.head_size}": shape.head_size not in HEAD_SIZES,
        "the model does not run in 16 bits": shape.value_bytes != 2,
        f"the KV cache is {cache}": cache not in caches,
        "model_kwargs sets attention_config": given.get("attention_config"),
        "model_kwargs sets worker_extension_cls": given.get("worker_extension_cls"),
    }
    return next((reason for reason, holds in obstacles.items() if holds), None)
