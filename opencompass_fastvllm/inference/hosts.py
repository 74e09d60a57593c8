"""Where a model's replicas live: on this machine, on a Ray cluster, or in running servers."""

import contextlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from opencompass_fastvllm.errors import ConfigError, EngineError, FastVLLMError
from opencompass_fastvllm.inference.machines import Machine, ray_nodes, this_machine
from opencompass_fastvllm.inference.tuner import Tuner
from opencompass_fastvllm.pool.slot import ReplicaSlot
from opencompass_fastvllm.replicas import ray_cluster, server_api, server_probe
from opencompass_fastvllm.replicas.devices import environments
from opencompass_fastvllm.replicas.faults import Fault
from opencompass_fastvllm.replicas.launch import launch_ahead
from opencompass_fastvllm.replicas.local import LocalReplica
from opencompass_fastvllm.replicas.protocol import Died
from opencompass_fastvllm.replicas.ray_replica import RayReplica
from opencompass_fastvllm.replicas.server import ServerReplica
from opencompass_fastvllm.settings.engine import EngineSpec
from opencompass_fastvllm.settings.identity import SERVED, of_engine
from opencompass_fastvllm.settings.layout import Layout
from opencompass_fastvllm.settings.model import ModelSettings

log = logging.getLogger(__name__)
# The model_kwargs that still apply when the model runs in a server.
CLIENT_KWARGS = {
    "max_model_len", "mm_processor_kwargs", "revision", "seed", "served_model_name", "tokenizer",
    "tokenizer_mode", "tokenizer_revision", "trust_remote_code",
}  # fmt: skip


class Host(Protocol):
    # Everything about these engines that can change their output.
    identity: dict[str, Any]
    tuner: Tuner

    def slots(self, spec: EngineSpec) -> list[ReplicaSlot]: ...


class Local:
    def __init__(self, spec: EngineSpec, layout: Layout) -> None:
        self.identity = of_engine(spec)
        self._layout = layout
        self._environments = environments(layout)
        self._ranks = spec.ranks
        self._without_p2p: set[int] = set()
        self.tuner = Tuner(spec, len(self._environments), self._inspect_machine)

    def _inspect_machine(self) -> Machine:
        if self._layout.gpus_each == 0:
            return Machine(why_no_gpus="the model runs on no GPU (run_cfg has num_gpus=0)")
        if self._layout.per_gpu > 1:
            return Machine(why_no_gpus="replicas share a GPU, and the planner cannot size that")
        return this_machine()

    def launch_ahead(self) -> None:
        for env in self._environments:
            launch_ahead(env)

    def slots(self, spec: EngineSpec) -> list[ReplicaSlot]:
        slots: list[ReplicaSlot] = []
        verify = partial(_verify, spec, self.identity)
        for number, env in enumerate(self._environments):
            shares_gpu = self._layout.gpus_each and number % self._layout.per_gpu
            after = slots[-1] if shares_gpu else None
            slot = ReplicaSlot(
                f"replica-{number}", partial(self._build, spec, env, number), verify, after
            )
            slot.retune_after_crash = partial(self._has_remedy, number)
            slots.append(slot)
        return slots

    def _build(self, spec: EngineSpec, env: Mapping[str, str], number: int) -> LocalReplica:
        tuned = self.tuner.tuned(spec, number)
        if number in self._without_p2p:
            tuned = replace(tuned, kwargs={"disable_custom_all_reduce": True, **tuned.kwargs})
            env = {**env, "NCCL_P2P_DISABLE": "1"}
        return LocalReplica(tuned, env)

    def _has_remedy(self, number: int, death: Died, started: bool) -> bool:
        if death.fault is Fault.HUNG_START and self._ranks > 1 and number not in self._without_p2p:
            self._without_p2p.add(number)
            log.warning(
                "replica-%d hung while starting, as GPUs on PCIe can, so it now starts with "
                "NCCL_P2P_DISABLE=1 and disable_custom_all_reduce=True. Set those to save the "
                "wait next time.\n%s",
                *(number, death.cause),
            )
            return True
        return self.tuner.retune_after_crash(number, death, started)


class OnRay:
    def __init__(self, spec: EngineSpec, layout: Layout) -> None:
        self.identity = of_engine(spec)
        self._address, self._gpus = str(layout.ray_address), layout.gpus_each or 0
        self._count = ray_cluster.count_replicas(self._address, self._gpus, layout.replicas)
        self.tuner = Tuner(spec, self._count, partial(ray_nodes, self._address, self._gpus))

    def slots(self, spec: EngineSpec) -> list[ReplicaSlot]:
        verify = partial(_verify, spec, self.identity)
        # A Ray actor has its own working directory, so relative paths would break.
        lora_path = spec.lora_path and _absolute(spec.lora_path)
        spec = replace(spec, path=_absolute(spec.path), lora_path=lora_path)
        return [
            ReplicaSlot(
                f"ray-{number}",
                partial(self._build, spec, number),
                verify,
                retune_after_crash=partial(self.tuner.retune_after_crash, number),
            )
            for number in range(self._count)
        ]

    def _build(self, spec: EngineSpec, number: int) -> RayReplica:
        return RayReplica(self.tuner.tuned(spec, number), self._address, self._gpus, number)


class Servers:
    def __init__(self, spec: EngineSpec, urls: Sequence[str]) -> None:
        self._urls = list(dict.fromkeys(map(server_api.base_url, urls)))
        if ignored := sorted(spec.kwargs.keys() - CLIENT_KWARGS):
            log.warning("The servers are already running, so model_kwargs %s do nothing.", ignored)
        self.served = server_probe.served_by(self._urls, spec)
        asked = spec.kwargs.get("max_model_len")
        self._context_length = (
            asked if isinstance(asked, int) and asked > 0 else self.served.context_length
        )
        if self._context_length > self.served.context_length:
            raise ConfigError(
                f"model_kwargs max_model_len={asked}, but {self._urls[0]} has a context length of "
                f"{self.served.context_length}. Lower it, or restart the server with "
                "--max-model-len."
            )
        used = {name: spec.kwargs[name] for name in spec.kwargs.keys() & CLIENT_KWARGS}
        # Where `path` is the server's own folder, this also notices weights that are overwritten.
        self._local = EngineSpec(spec.path, used)
        self._local_identity = of_engine(self._local)
        served = {f"served.{key}": value for key, value in asdict(self.served).items()}
        self.identity = self._local_identity | served
        elsewhere = Machine(why_no_gpus="a running server keeps its own settings")
        self.tuner = Tuner(self._local, len(self._urls), lambda: elsewhere)

    def slots(self, spec: EngineSpec) -> list[ReplicaSlot]:
        self.tuner.tuned(spec)  # chooses nothing, but logs why the speed-ups are off
        verify = partial(_verify, self._local, self._local_identity)
        build = partial(
            ServerReplica, spec=spec, served=self.served, context_length=self._context_length
        )
        return [ReplicaSlot(url, partial(build, url), verify) for url in self._urls]


def host_for(spec: EngineSpec, layout: Layout, servers: Sequence[str]) -> Host:
    if servers:
        return Servers(spec, servers)
    return OnRay(spec, layout) if layout.ray_address else Local(spec, layout)


def _absolute(name: str) -> str:
    return str(Path(name).absolute()) if Path(name).exists() else name


def _verify(spec: EngineSpec, expected: Mapping[str, Any]) -> None:
    if of_engine(spec) != expected:
        raise EngineError(
            f"the weights of {spec.lora_path or spec.path} have changed on disk since this run "
            "began. Put them back and use -r, or score the new ones in a new run."
        )


def served_now(model: ModelSettings) -> dict[str, str]:
    """Return what the model's first live server serves.

    Return nothing if no server answers, since finished predictions can be scored without one.
    """
    spec = EngineSpec(model.path, model.engine, model.lora_path)
    for url in model.servers:
        with contextlib.suppress(FastVLLMError):
            return {
                SERVED: str(server_probe.served_by([server_api.base_url(url)], spec, seconds=0))
            }
    return {}
