"""Connects to a running Ray cluster. This package never starts one."""

import contextlib
import socket
import threading
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from opencompass_fastvllm import nvml
from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.replicas.installed import takes_extensions

SURVEY_SECONDS = 30.0
_joining = threading.Lock()


class Node(NamedTuple):
    gpus: list[nvml.InstalledGpu]  # the GPUs that Ray would give one replica
    takes_extensions: bool


def connect(address: str) -> Any:
    """Connect and return the `ray` module. If the user has already connected, reuse that."""
    try:
        import ray
    except ImportError as error:
        raise ConfigError(
            f"ray_address needs Ray ({error}). Install the same version as the cluster's."
        ) from error
    with _joining:
        if ray.is_initialized():
            return ray
        try:
            if address != "auto":  # Ray itself would retry for many minutes
                where = urlsplit(address if "://" in address else f"ray://{address}")
                if not where.port:
                    raise ValueError("it has no port")
                socket.create_connection((where.hostname, where.port), timeout=10).close()
            ray.init(address=address)
        except (OSError, ValueError) as error:
            raise ConfigError(
                f"There is no Ray cluster at ray_address={address!r}: {error}. Start one with "
                "`ray start --head`, or give its head's HOST:PORT."
            ) from error
    return ray


def bundle(gpus: int) -> dict[str, int]:
    """Return the Ray bundle for one whole replica, so tensor parallelism stays within a node."""
    return {"CPU": 1, "GPU": gpus} if gpus else {"CPU": 1}


def count_replicas(address: str, gpus_each: int, asked: int | None) -> int:
    nodes = [node["Resources"] for node in connect(address).nodes() if node["Alive"]]
    needs = bundle(gpus_each)
    fits = [min(int(node.get(name, 0)) // each for name, each in needs.items()) for node in nodes]
    wanted = asked or (sum(fits) if gpus_each else sum(map(bool, fits)))
    if not 0 < wanted <= sum(fits):
        offered = [{name: int(node.get(name, 0)) for name in needs} for node in nodes]
        raise ConfigError(
            f"The Ray cluster has room for {sum(fits)} replicas, not {wanted or 1}: each needs "
            f"{needs} on one node, and the nodes have {offered}. Lower num_worker or run_cfg "
            "num_gpus, or add nodes."
        )
    return wanted


def survey(address: str, gpus_each: int) -> list[Node]:
    """Return each node's GPUs and vLLM support. Nodes whose GPUs are busy are omitted."""
    ray = connect(address)
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    describe_node = ray.remote(num_cpus=0, num_gpus=gpus_each, max_retries=0)(_this_node)
    tasks = [
        describe_node.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote()
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("GPU", 0) >= gpus_each
    ]
    answered, unanswered = ray.wait(tasks, num_returns=len(tasks), timeout=SURVEY_SECONDS)
    for task in unanswered:
        ray.cancel(task)
    nodes = []
    for task in answered:
        # that node's replica will report the error
        with contextlib.suppress(ray.exceptions.RayError):
            nodes.append(ray.get(task))
    return nodes


def _this_node() -> Node:
    return Node(nvml.visible_gpus(), takes_extensions())
