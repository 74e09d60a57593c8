"""Assigns each replica its GPUs, CPU cores, cache folder and ports."""

import itertools
import os

from opencompass_fastvllm import nvml
from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.replicas import caches
from opencompass_fastvllm.settings.layout import VISIBLE, Layout

PORTS_PER_REPLICA = 100


def visible_gpus() -> list[str]:
    """Return the visible GPUs as CUDA names them: by index or by UUID."""
    if VISIBLE not in os.environ:
        import torch

        return [str(index) for index in range(torch.cuda.device_count())]
    names = (name.strip() for name in os.environ[VISIBLE].split(","))
    # CUDA ignores everything from the first invalid entry on.
    valid = itertools.takewhile(
        lambda name: name.isdecimal() or name.startswith(("GPU-", "MIG-")), names
    )
    return list(valid)


def number_visible_gpus() -> None:
    """Rewrite CUDA_VISIBLE_DEVICES as indices, for launchers that misread UUIDs."""
    names = visible_gpus()
    if all(name.isdecimal() for name in names):
        return
    gpus = nvml.installed_gpus()
    indices = [str(gpu.number) for name in names for gpu in gpus if gpu.is_called(name)]
    if len(indices) != len(names):
        raise ConfigError(
            f"OpenCompass's LocalRunner needs GPU indices, and the driver gives none for "
            f"{VISIBLE}={os.environ[VISIBLE]}. Use indices, or pass --debug, which takes UUIDs."
        )
    os.environ.update({VISIBLE: ",".join(indices), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"})


def environments(layout: Layout) -> list[dict[str, str]]:
    """Return the environment variables to override for each replica."""
    if layout.gpus_each is None:
        return [{}]
    gpus, each, replicas = visible_gpus(), layout.gpus_each, layout.replicas or 1
    layout.check(len(gpus))
    found = []
    for number in range(replicas):
        first = number // layout.per_gpu * each
        env = {VISIBLE: ",".join(gpus[first : first + each])}
        if not each and replicas > 1 and "VLLM_CPU_OMP_THREADS_BIND" not in os.environ:
            env["VLLM_CPU_OMP_THREADS_BIND"] = _cores(number, replicas)
        by_gpu = layout.beside_others and each and gpus[first].isdecimal()
        found.append(env | isolation_variables(int(gpus[first]) if by_gpu else number))
    return found


def isolation_variables(number: int) -> dict[str, str]:
    """Return the variables that give a replica its own cache folder and port range."""
    env = {}
    if number:
        env[caches.ROOT] = str(caches.own_root(number))
    if os.environ.get("VLLM_PORT", "").isdecimal():
        env["VLLM_PORT"] = str(int(os.environ["VLLM_PORT"]) + number * PORTS_PER_REPLICA)
    return env


def _cores(number: int, replicas: int) -> str:
    cores = sorted(os.sched_getaffinity(0))
    each = max(1, len(cores) // replicas)
    first = number * each % len(cores)
    return ",".join(map(str, cores[first : first + each]))
