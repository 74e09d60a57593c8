"""Checks on a model's arguments, and the engine spec that they describe."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import msgspec

from opencompass_fastvllm import checkpoints, hubs
from opencompass_fastvllm.checkpoints import ADAPTER_CONFIG
from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.replicas.devices import Layout
from opencompass_fastvllm.replicas.protocol import EngineSpec

Positive = Annotated[int, msgspec.Meta(gt=0)]
ENGINE_VALUES: dict[str, Any] = {
    "gpu_memory_utilization": Annotated[float, msgspec.Meta(gt=0, le=1)],
    "max_model_len": Positive | Literal["auto"],
    "max_num_batched_tokens": Positive,
    "max_num_seqs": Positive,
    "pipeline_parallel_size": Positive,
    "seed": int,
    "tensor_parallel_size": Positive,
}
# These change how fast the engine runs, and never what it samples from.
SPEED_ONLY_KWARGS = {
    "async_scheduling", "attention_backend", "attention_config", "block_size",
    "compilation_config", "cpu_offload_gb", "disable_custom_all_reduce", "disable_log_stats",
    "distributed_executor_backend", "download_dir", "enable_chunked_prefill",
    "enable_expert_parallel", "enable_prefix_caching", "enforce_eager", "gpu_memory_utilization",
    "hf_token", "kv_cache_memory_bytes", "long_prefill_token_threshold",
    "max_num_batched_tokens", "max_num_seqs",
    "mm_processor_cache_gb", "renderer_num_workers",
    "num_gpu_blocks_override", "pipeline_parallel_size", "speculative_config", "swap_space",
    "tensor_parallel_size", "trust_remote_code", "use_tqdm_on_load",
}  # fmt: skip
SHARED_GPU_MEMORY = 0.9
LORA_RANKS = (16, 32, 64, 128, 256, 320, 512)

T = TypeVar("T")


def plain(value: Any) -> Any:
    """A deep copy without mmengine's dict class, which the engine's process need not import."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return tuple(map(plain, value)) if isinstance(value, tuple) else value


def require(name: str, value: T, expected: Any) -> T:
    try:
        msgspec.convert(value, expected)
    except msgspec.ValidationError as error:
        choices = get_args(expected) if get_origin(expected) is Literal else ()
        fix = f"Use one of {', '.join(map(repr, choices))}" if choices else error
        raise ConfigError(f"{name}={value!r} cannot work. {fix}.") from None
    return value


def find_model(name: str, model_kwargs: dict[str, Any], weights: bool) -> tuple[str, bool]:
    """Its path, and whether it sees images. A `tokenizer` in `model_kwargs` becomes a path too."""
    if isinstance(token := model_kwargs.get("hf_token"), str):
        os.environ["HF_TOKEN"] = token  # the tokenizer and the config are fetched here
    revision = model_kwargs.get("revision")
    path = hubs.resolve(name, revision, weights=weights)
    vision = checkpoints.sees_images(hubs.locate(path, revision))
    if tokenizer := model_kwargs.get("tokenizer"):
        model_kwargs["tokenizer"] = hubs.resolve(tokenizer, weights=False)
    return path, vision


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
    for name, expected in ENGINE_VALUES.items():
        if kwargs.get(name) is not None and (name, kwargs[name]) != ("max_model_len", -1):
            require(f"model_kwargs {name}", kwargs[name], expected)
    if vision:  # its cache would confine preprocessing to one thread
        kwargs.setdefault("mm_processor_cache_gb", 0)
    if lora_path:
        if not kwargs.setdefault("enable_lora", True):
            raise ConfigError("lora_path is set, but enable_lora=False. Remove one of them.")
        adapter = hubs.locate(lora_path, marker=ADAPTER_CONFIG) / ADAPTER_CONFIG
        rank = json.loads(adapter.read_bytes()).get("r", 0)
        kwargs.setdefault("max_lora_rank", next((r for r in LORA_RANKS if r >= rank), rank))
    return EngineSpec(path, kwargs, lora_path)


def fitted_to(layout: Layout, spec: EngineSpec) -> EngineSpec:
    kwargs = dict(spec.kwargs)
    needed = kwargs.get("tensor_parallel_size", 1) * kwargs.get("pipeline_parallel_size", 1)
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


def identity(spec: EngineSpec) -> dict[str, Any]:
    """Everything about an engine that can change its output."""
    found: dict[str, Any] = {
        f"model_kwargs.{name}": value
        for name, value in spec.kwargs.items()
        if name not in SPEED_ONLY_KWARGS
    }
    found["weights"] = checkpoints.fingerprint(spec.path, spec.kwargs.get("revision"))
    if spec.lora_path:
        found["lora"] = checkpoints.fingerprint(spec.lora_path, marker=ADAPTER_CONFIG)
    return found


def jsonable(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings as they read back from JSON, the same in every process."""

    def describe(value: Any) -> Any:
        if isinstance(value, set | frozenset):
            return sorted(value, key=str)
        if hasattr(value, "__qualname__"):
            return f"{value.__module__}.{value.__qualname__}"
        if " at 0x" in repr(value):  # an address differs from one process to the next
            return [describe(type(value)), getattr(value, "__dict__", None)]
        return repr(value)

    return dict(json.loads(json.dumps(settings, default=describe)))
