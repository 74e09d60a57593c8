"""The time that a config would take if it were run unedited, under plain `opencompass`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from opencompass_fastvllm.planning.choices import setup_for
from opencompass_fastvllm.planning.estimate import estimate, seconds_in_turn
from opencompass_fastvllm.planning.plan import plan_layout
from opencompass_fastvllm.planning.request import PlanRequest
from opencompass_fastvllm.planning.workloads import longest_sequence

STOCK, OURS = "VLLMwithChatTemplate", "VLLMFastChat"


class AsItStands(NamedTuple):
    seconds: float | None
    how: str  # how it would run, or why there is no estimate


def as_it_stands(
    question: PlanRequest, model: Mapping[str, Any], infer: Mapping[str, Any], best_size: int
) -> AsItStands:
    """`model` and `infer` are the config's own. `best_size` stands for a layout left to us."""
    kind = _class_name(model)
    if kind not in (STOCK, OURS):
        return AsItStands(None, f"only vLLM's classes are estimated, and it has {kind}")
    size = question.engine.get("tensor_parallel_size") or 1
    size = best_size if size == "auto" else size
    setup = setup_for(question, size, {}) if kind == STOCK else plan_layout(question, size).setup
    if setup.longest_held() < min(longest_sequence(question.workload), question.shape.window):
        return AsItStands(None, f"with tensor_parallel_size={size}, it does not fit")

    partitioner = infer.get("partitioner") or {}
    has_pool = kind == OURS and _class_name(partitioner) == "DataParallelPartitioner"
    workers = partitioner.get("num_worker", "auto" if has_pool else 1)
    each = max(size, (model.get("run_cfg") or {}).get("num_gpus") or 1)
    room = max(1, question.cards // each)
    setup = replace(setup, data_parallel=room if workers == "auto" else min(workers, room))
    replicas = "1 replica" if setup.data_parallel == 1 else f"{setup.data_parallel} replicas"
    if has_pool and _class_name(infer.get("runner", {}).get("task", {})) == "FastInferTask":
        return AsItStands(estimate(setup, question.workload).seconds, f"one pool on {replicas}")
    batch = (model.get("batch_size") or 1) if kind == STOCK else None
    how = f"{kind} on {replicas}, {f'in batches of {batch}' if batch else 'a dataset at a time'}"
    return AsItStands(seconds_in_turn(setup, question.workload, batch), how)


def _class_name(config: Mapping[str, Any]) -> str:
    return str(config.get("type")).rpartition(".")[2]
