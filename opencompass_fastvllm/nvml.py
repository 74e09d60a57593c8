"""Lists this machine's NVIDIA GPUs through the driver, without initialising CUDA."""

import os
from typing import NamedTuple

import pynvml


class InstalledGpu(NamedTuple):
    number: int
    uuid: str
    name: str
    total_mib: float
    used_mib: float
    generation: int | None = None  # the major version of its compute capability

    def is_called(self, visible_name: str) -> bool:
        """Return whether a CUDA_VISIBLE_DEVICES entry (index or UUID prefix) names this GPU."""
        return visible_name == str(self.number) or self.uuid.startswith(visible_name)


def installed_gpus() -> list[InstalledGpu]:
    try:
        pynvml.nvmlInit()
        try:
            return list(map(_describe, range(pynvml.nvmlDeviceGetCount())))
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:  # no driver, or a GPU that does not report its memory
        return []


def visible_gpus() -> list[InstalledGpu]:
    gpus = installed_gpus()
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return gpus
    names = filter(None, map(str.strip, visible.split(",")))
    return [gpu for name in names for gpu in gpus if gpu.is_called(name)]


def _describe(number: int) -> InstalledGpu:
    handle = pynvml.nvmlDeviceGetHandleByIndex(number)
    # The first version of this call counts the driver's own memory as used.
    memory = pynvml.nvmlDeviceGetMemoryInfo(handle, version=pynvml.nvmlMemory_v2)
    uuid, name = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
    generation, _ = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
    return InstalledGpu(number, uuid, name, memory.total >> 20, memory.used >> 20, generation)
