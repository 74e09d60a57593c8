"""How many replicas a model has, and the GPUs that each gets."""

import math
import os
from dataclasses import dataclass

from opencompass_fastvllm.errors import ConfigError

VISIBLE = "CUDA_VISIBLE_DEVICES"
# On a task's command line: its engines may start before it has read its datasets.
START_AT_ONCE = "--start"


@dataclass(frozen=True)
class Layout:
    replicas: int | None = 1  # None for as many as a Ray cluster holds
    gpus_each: int | None = None  # None leaves the devices as the process found them
    per_gpu: int = 1
    ray_address: str | None = None
    beside_others: bool = False  # other tasks run here, and need their own caches and ports

    @property
    def gpus(self) -> int:
        """The number of GPUs needed on this machine."""
        if self.ray_address:
            return 0
        return math.ceil((self.replicas or 1) / self.per_gpu) * (self.gpus_each or 0)

    def check(self, visible: int) -> None:
        if self.gpus > visible:
            raise ConfigError(
                f"{self.replicas} replicas with run_cfg num_gpus={self.gpus_each} need "
                f"{self.gpus} GPUs, but {visible} are visible ({VISIBLE}="
                f"{os.environ.get(VISIBLE, 'unset')}). Lower num_worker or num_gpus, make more "
                "GPUs visible, or let replicas share one with replicas_per_gpu."
            )
