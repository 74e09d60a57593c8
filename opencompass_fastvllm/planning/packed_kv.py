"""Where a packed KV cache can be used, and what it costs. See docs/speed.md."""

from collections.abc import Mapping
from typing import Any

from opencompass_fastvllm.planning import speculation
from opencompass_fastvllm.planning.gpus import GpuSpec
from opencompass_fastvllm.planning.shapes import Shape
from opencompass_fastvllm.settings.extensions import (
    ATTENTION,
    PACK_KV,
    SPLIT_ATTENTION,
)

# Each changes how the cache is sized, shared or read, or keeps our kernels out of CUDA graphs.
CLASHING_KWARGS = (
    "compilation_config", "enforce_eager", "kv_cache_dtype_skip_layers", "kv_offloading_size",
    "kv_transfer_config", "num_gpu_blocks_override",
)  # fmt: skip
SPLITS = ("decode_context_parallel_size", "pipeline_parallel_size", "prefill_context_parallel_size")


def scratch_bytes(shape: Shape, num_gpus: int, context_length: int) -> float:
    """Return the size of one layer's unpacked keys and values for the longest sequence."""
    heads = max(1, shape.attention[0].kv_heads // num_gpus)
    return context_length * heads * 2 * shape.head_size * shape.value_bytes


def obstacle(shape: Shape, gpu: GpuSpec, given: Mapping[str, Any]) -> str | None:
    """Return why the KV cache may not be packed, or None."""
    obstacles = {
        f"model_kwargs has {PACK_KV}=False": given.get(PACK_KV) is False,
        "model_kwargs sets kv_cache_dtype": given.get("kv_cache_dtype") not in (None, "auto"),
        "the checkpoint quantises its KV cache": shape.quantises_kv,
        "the weights are not bfloat16": not shape.bfloat16,
        **speculation.untested(shape, given),
        "we have not tested it beside a draft model": speculation.has_draft_model(shape, given),
        **{f"model_kwargs sets {name}": given.get(name) for name in CLASHING_KWARGS},
        **{f"model_kwargs sets {name}": (given.get(name) or 1) > 1 for name in SPLITS},
        f"model_kwargs sets {ATTENTION}": given.get(ATTENTION) not in (None, SPLIT_ATTENTION),
    }
    found = next((reason for reason, applies in obstacles.items() if applies), None)
    return found or speculation.attention_obstacle(shape, gpu, given)
