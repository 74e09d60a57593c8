"""What an engine is to load, and with which arguments."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import msgspec

from opencompass_fastvllm.checkpoints import hubs
from opencompass_fastvllm.checkpoints.contents import adapter_config
from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.settings.layout import Layout
from opencompass_fastvllm.settings.values import Positive, require

ENGINE_VALUES: dict[str, Any] = {
    "gpu_memory_utilization": Annotated[float, msgspec.Meta(gt=0, le=1)],
    "max_model_len": Positive | Literal["auto"],
    "max_num_batched_tokens": Positive,
    "max_num_seqs": Positive,
    "offload_kv_gib": Positive,
    "pack_kv": bool,
    "pack_weights": bool,
    "pipeline_parallel_size": Positive,
    "seed": int,
    "tensor_parallel_size": Positive,
}
AUTOMATIC = (("max_model_len", -1), ("tensor_parallel_size", "auto"))
SHARED_GPU_MEMORY = 0.9
LORA_RANKS = (16, 32, 64, 128, 256, 320, 512)


@dataclass(frozen=True)
class EngineSpec:
    """What to load. Models with equal specs can share an engine."""

    path: str
    kwargs: Mapping[str, Any]
    lora_path: str | None = None
    # False for `fastvllm check`, which runs the self-test itself and continues after a failure.
    needs_self_test: bool = True

    @property
    def ranks(self) -> int:
        sizes = (self.kwargs.get(f"{kind}_parallel_size") or 1 for kind in ("tensor", "pipeline"))
        return math.prod(sizes)


def check_values(kwargs: Mapping[str, Any]) -> None:
    for name, expected in ENGINE_VALUES.items():
        if kwargs.get(name) is not None and (name, kwargs[name]) not in AUTOMATIC:
            require(f"model_kwargs {name}", kwargs[name], expected)


def engine_spec(
    path: str, model_kwargs: Mapping[str, Any], lora_path: str | None, vision: bool
) -> EngineSpec:
    lora_path = lora_path and hubs.resolve(str(lora_path))
    kwargs = {"trust_remote_code": True, **model_kwargs}
    if kwargs.get("tensor_parallel_size") == "auto":
        raise ConfigError(
            "tensor_parallel_size='auto' needs DataParallelPartitioner, which hands out the GPUs. "
            "Use it or `fastvllm run`, or give a number."
        )
    if vision:  # the processor's cache would confine preprocessing to one thread
        kwargs.setdefault("mm_processor_cache_gb", 0)
    if lora_path:
        if not kwargs.setdefault("enable_lora", True):
            raise ConfigError("lora_path is set, but enable_lora=False. Remove one of them.")
        rank = adapter_config(lora_path).get("r", 0)
        kwargs.setdefault("max_lora_rank", next((r for r in LORA_RANKS if r >= rank), rank))
    return EngineSpec(path, kwargs, lora_path)


def fitted_to(layout: Layout, spec: EngineSpec) -> EngineSpec:
    """Check the spec against the layout, and divide memory among replicas that share a GPU."""
    kwargs = dict(spec.kwargs)
    needed = spec.ranks
    if layout.gpus_each and needed > layout.gpus_each:
        raise ConfigError(
            f"model_kwargs spreads one replica over {needed} GPUs, but run_cfg gives it "
            f"num_gpus={layout.gpus_each}. Set num_gpus={needed}."
        )
    sharing = min(layout.per_gpu, layout.replicas or 1)
    if layout.gpus_each and sharing > 1:
        fair = round(SHARED_GPU_MEMORY / sharing, 3)
        if kwargs.setdefault("gpu_memory_utilization", fair) * sharing > 1:
            raise ConfigError(
                f"{sharing} replicas on one GPU cannot each have gpu_memory_utilization="
                f"{kwargs['gpu_memory_utilization']}. Remove it, or set {fair}."
            )
    return replace(spec, kwargs=kwargs)
