"""The GPUs and the vLLM that a model's replicas will run on, and the layout that suits them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.planning.from_config import engine_of, workload_of
from opencompass_fastvllm.planning.gpus import GpuSpec, local_gpus, spec_of, tightest
from opencompass_fastvllm.planning.plan import Plan, require_plan
from opencompass_fastvllm.planning.request import PlanRequest
from opencompass_fastvllm.planning.shapes import read_config
from opencompass_fastvllm.planning.words import BOTTLENECKS
from opencompass_fastvllm.planning.workloads import Workload
from opencompass_fastvllm.replicas import ray_cluster
from opencompass_fastvllm.replicas.installed import takes_extensions
from opencompass_fastvllm.settings.model import ModelSettings

log = logging.getLogger(__name__)


class Machine(NamedTuple):
    gpus: Sequence[GpuSpec] = ()
    extensible: bool = False
    why_no_gpus: str = "no NVIDIA GPU is visible"

    def plan_request(
        self, config: Mapping[str, Any], workload: Workload, engine: Mapping[str, Any]
    ) -> PlanRequest:
        gpu = tightest(self.gpus)
        if not gpu.teraflops:  # an unknown GPU: assume a speed, which hardly affects the settings
            gpu = replace(gpu, gigabytes_per_second=2000, teraflops=300)
        return PlanRequest(config, gpu, len(self.gpus), workload, engine, None, self.extensible)


def this_machine() -> Machine:
    return Machine(local_gpus(), takes_extensions())


def ray_nodes(address: str, gpus_each: int) -> Machine:
    """Describe a Ray cluster by its weakest GPU, since every replica gets the same settings."""
    nodes = ray_cluster.survey(address, gpus_each) if gpus_each else []
    gpus = [spec_of(gpu) for node in nodes for gpu in node.gpus]
    if not gpus:
        return Machine(why_no_gpus="no Ray node has a free NVIDIA GPU")
    return Machine([tightest(gpus)], all(node.takes_extensions for node in nodes))


def plan_here(model: ModelSettings, workload: Workload) -> Plan:
    config = read_config(model.path, model.revision)
    return require_plan(this_machine().plan_request(config, workload, engine_of(model)))


def best_tensor_parallel(model: ModelSettings, datasets: Sequence[Any]) -> int:
    if not local_gpus():
        raise ConfigError(
            "tensor_parallel_size='auto' sizes for this machine's GPUs, and the driver shows "
            "none. Give it a number; `fastvllm plan` recommends one."
        )
    plan = plan_here(model, workload_of(model, datasets))
    log.info(
        "Chose tensor_parallel_size=%d, and so up to %d replicas. The bottleneck is then %s.",
        *(
            plan.setup.tensor_parallel,
            plan.setup.data_parallel,
            BOTTLENECKS[plan.estimate.bottleneck],
        ),
    )
    return plan.setup.tensor_parallel
