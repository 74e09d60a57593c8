"""Estimates how long a config would take if it were run unedited, with `opencompass`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from opencompass_fastvllm.planning.choices import setup_for
from opencompass_fastvllm.planning.estimate import estimate_pool, seconds_without_pool
from opencompass_fastvllm.planning.plan import plan_layout
from opencompass_fastvllm.planning.request import PlanRequest
from opencompass_fastvllm.planning.workloads import longest_sequence

OPENCOMPASS_CLASS, FAST_CLASS = "VLLMwithChatTemplate", "VLLMFastChat"


class AsItStands(NamedTuple):
    seconds: float | None
    how: str  # how it would run, or why there is no estimate


def as_it_stands(
    request: PlanRequest, model: Mapping[str, Any], infer: Mapping[str, Any], best_size: int
) -> AsItStands:
    """Estimate the time with the config's own `model` and `infer` entries.

    `best_size` is the tensor-parallel size to assume if the config says "auto".
    """
    model_class = _class_name(model)
    if model_class not in (OPENCOMPASS_CLASS, FAST_CLASS):
        return AsItStands(
            None, f"only vLLM's classes are estimated, and the config uses {model_class}"
        )
    size = request.engine.get("tensor_parallel_size") or 1
    size = best_size if size == "auto" else size
    setup = (
        setup_for(request, size, {})
        if model_class == OPENCOMPASS_CLASS
        else plan_layout(request, size).setup
    )
    if setup.max_context_length() < min(
        longest_sequence(request.workload), request.shape.context_length
    ):
        return AsItStands(None, f"with tensor_parallel_size={size}, it does not fit")

    partitioner = infer.get("partitioner") or {}
    has_pool = model_class == FAST_CLASS and _class_name(partitioner) == "DataParallelPartitioner"
    workers = partitioner.get("num_worker", "auto" if has_pool else 1)
    gpus_each = max(size, (model.get("run_cfg") or {}).get("num_gpus") or 1)
    max_replicas = max(1, request.num_gpus // gpus_each)
    setup = replace(
        setup, data_parallel=max_replicas if workers == "auto" else min(workers, max_replicas)
    )
    replicas = "1 replica" if setup.data_parallel == 1 else f"{setup.data_parallel} replicas"
    if has_pool and _class_name(infer.get("runner", {}).get("task", {})) == "FastInferTask":
        return AsItStands(estimate_pool(setup, request.workload).seconds, f"one pool on {replicas}")
    batch = (model.get("batch_size") or 1) if model_class == OPENCOMPASS_CLASS else None
    order = f"in batches of {batch}" if batch else "a dataset at a time"
    how = f"{model_class} on {replicas}, {order}"
    return AsItStands(seconds_without_pool(setup, request.workload, batch), how)


def _class_name(config: Mapping[str, Any]) -> str:
    return str(config.get("type")).rpartition(".")[2]
