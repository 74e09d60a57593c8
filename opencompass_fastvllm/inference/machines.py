"""The GPUs and the vLLM that a model's replicas will run on, and the layout that suits them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.planning import gpus
from opencompass_fastvllm.planning.from_config import engine_of, workload_of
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
    cards: Sequence[gpus.Card] = ()
    extensible: bool = False
    why_no_cards: str = "no NVIDIA GPU is visible"

    def question(
        self, config: Mapping[str, Any], workload: Workload, engine: Mapping[str, Any]
    ) -> PlanRequest:
        card = gpus.tightest(self.cards)
        if not card.teraflops:  # its memory is read, and its speed hardly moves a setting
            card = replace(card, gigabytes_per_second=2000, teraflops=300)
        return PlanRequest(config, card, len(self.cards), workload, engine, None, self.extensible)


def this_machine() -> Machine:
    return Machine(gpus.local_cards(), takes_extensions())


def ray_nodes(address: str, gpus_each: int) -> Machine:
    """Every replica gets the same settings, so the nodes are taken together."""
    nodes = ray_cluster.survey(address, gpus_each) if gpus_each else []
    cards = [gpus.card_of(gpu) for node in nodes for gpu in node.gpus]
    if not cards:
        return Machine(why_no_cards="no Ray node showed us a free NVIDIA GPU")
    return Machine([gpus.tightest(cards)], all(node.takes_extensions for node in nodes))


def plan_here(model: ModelSettings, workload: Workload) -> Plan:
    config = read_config(model.path, model.revision)
    return require_plan(this_machine().question(config, workload, engine_of(model)))


def best_tensor_parallel(model: ModelSettings, datasets: Sequence[Any]) -> int:
    if not gpus.local_cards():
        raise ConfigError(
            "tensor_parallel_size='auto' sizes for this machine's GPUs, and the driver shows "
            "none. Give it a number; `fastvllm plan` recommends one."
        )
    plan = plan_here(model, workload_of(model, datasets))
    log.info(
        "Chose tensor_parallel_size=%d, and so up to %d replicas: the limit is then %s.",
        *(
            plan.setup.tensor_parallel,
            plan.setup.data_parallel,
            BOTTLENECKS[plan.estimate.bottleneck],
        ),
    )
    return plan.setup.tensor_parallel
