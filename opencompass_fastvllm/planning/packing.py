"""Where packed weights can be used, and what they save and cost. See docs/speed.md."""

from collections.abc import Mapping
from typing import Any

from opencompass_fastvllm.planning.gpus import MIB, GpuSpec
from opencompass_fastvllm.planning.shapes import Shape
from opencompass_fastvllm.settings.extensions import PACK

# Of a matrix's bytes, after its scales, exceptions and the allocator's rounding.
SAVED_SHARE = 0.245
SCRATCH_BYTES = 128 * MIB
# By tokens in a step, the time relative to cuBLAS's at 16 tokens, for QwQ's shape on an H100.
TIMES = {16: 0.81, 32: 0.85, 64: 0.96, 128: 1.34}
MOST_TOKENS = max(TIMES)
UNPACKING_TIME = 2.75
CLASHING_KWARGS = ("worker_extension_cls", "quantization_config")
FIXED_KV_KWARGS = ("kv_cache_memory_bytes", "num_gpu_blocks_override")


def saved_bytes(shape: Shape, num_gpus: int, has_draft_model: bool) -> float:
    """Return the bytes that packing frees on one GPU."""
    saved = shape.dense_parameters * SAVED_SHARE
    if shape.may_move_embedding and not has_draft_model:
        saved += shape.vocabulary * shape.hidden * (1 + SAVED_SHARE)
    return saved * shape.value_bytes / num_gpus - SCRATCH_BYTES


def time_against_unpacked(tokens: float) -> float:
    return next((time for most, time in TIMES.items() if tokens <= most), UNPACKING_TIME)


def obstacle(shape: Shape, gpu: GpuSpec, given: Mapping[str, Any]) -> str | None:
    """Return why the weights may not be packed, or None."""
    obstacles = {
        f"model_kwargs has {PACK}=False": given.get(PACK) is False,
        "the weights are quantised": shape.quantised,
        "the weights are not bfloat16": not shape.bfloat16,
        "the model has experts": shape.expert_parameters,
        "the model has latent or linear attention": shape.latent_or_linear,
        "the model has a vision tower": shape.vision_parameters,
        "the model has an adapter": given.get("enable_lora"),
        "the GPU is not Ampere, Ada or Hopper": not gpu.runs_our_kernels,
        **{f"model_kwargs sets {name}": given.get(name) for name in CLASHING_KWARGS},
        **{f"{name} fixes the KV cache's size": given.get(name) for name in FIXED_KV_KWARGS},
    }
    return next((reason for reason, applies in obstacles.items() if applies), None)
