"""Starts worker processes, in advance where possible, because importing vLLM is slow."""

import os
import socket
import sys
from collections.abc import Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from opencompass_fastvllm.replicas import caches
from opencompass_fastvllm.replicas.process import GuardedProcess

# torchrun sets these. An engine that saw them would try to join the launcher's process group.
RENDEZVOUS_VARIABLES = {
    "GROUP_RANK", "GROUP_WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR",
    "MASTER_PORT", "RANK", "ROLE_NAME", "ROLE_RANK", "ROLE_WORLD_SIZE", "WORLD_SIZE",
}  # fmt: skip


WORKER = "opencompass_fastvllm.engine.worker"


class Launched(NamedTuple):
    """A worker process that imports vLLM and then waits to be told what to load."""

    process: GuardedProcess
    connection: Connection
    environment: dict[str, str]


_spares: dict[object, Launched] = {}


def worker_environment(overrides: Mapping[str, str]) -> dict[str, str]:
    env = {
        name: value
        for name, value in os.environ.items()
        if name not in RENDEZVOUS_VARIABLES and not name.startswith("TORCHELASTIC_")
    }
    package_parent = str(Path(__file__).resolve().parents[2])
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), package_parent]))
    return {**env, "PYTHONUNBUFFERED": "1", **overrides}


def launch_ahead(overrides: Mapping[str, str]) -> None:
    """Start a spare worker. It holds no GPU, and exits with this process if it is never used."""
    if (key := _key(overrides)) not in _spares:
        _spares[key] = _launch(overrides)


def take_worker(overrides: Mapping[str, str]) -> Launched:
    return _spares.pop(_key(overrides), None) or _launch(overrides)


def _key(overrides: Mapping[str, str]) -> object:
    return Path.cwd(), frozenset(overrides.items())  # a model's path may be relative


def _launch(overrides: Mapping[str, str]) -> Launched:
    if caches.ROOT in overrides:
        caches.link_shared_parts(Path(overrides[caches.ROOT]))
    ours, theirs = socket.socketpair()
    ours.setblocking(True)  # in spite of any socket.setdefaulttimeout
    connection, env = Connection(ours.detach()), worker_environment(overrides)
    with theirs:
        connection.send(sys.path)
        command = [sys.executable, "-m", WORKER, str(theirs.fileno())]
        return Launched(GuardedProcess(command, env, theirs.fileno()), connection, env)
