"""Detects an engine that hangs during start-up.

CPU use and log output prove nothing, because a hung engine may spin and log that it is waiting.
"""

import contextlib
import threading
import time
from pathlib import Path
from typing import NamedTuple

import psutil
from huggingface_hub import constants

from opencompass_fastvllm.replicas.process import GuardedProcess
from opencompass_fastvllm.settings.engine import EngineSpec

# Several ranks can hang while they connect. A single rank may be a CPU that warms up for minutes.
SEVERAL_RANKS_SECONDS, ONE_RANK_SECONDS = 300.0, 1800.0
CHECKS = 20
MIN_PROGRESS_BYTES = 8 << 20


class Activity(NamedTuple):
    processes: frozenset[int]  # changes as compilers start and exit
    bytes: int  # read, written, held in memory or downloaded

    def differs_from(self, earlier: "Activity") -> bool:
        return (
            self.processes != earlier.processes
            or abs(self.bytes - earlier.bytes) > MIN_PROGRESS_BYTES
        )


def watch_start(process: GuardedProcess, spec: EngineSpec, ended: threading.Event) -> None:
    """Kill the process if it makes no progress for too long before `ended` is set."""
    timeout = SEVERAL_RANKS_SECONDS if spec.ranks > 1 else ONE_RANK_SECONDS
    downloads = Path(spec.kwargs.get("download_dir") or constants.HF_HUB_CACHE)
    last, since = Activity(frozenset(), 0), time.monotonic()
    while not ended.wait(timeout / CHECKS):
        if (activity := _activity(process, downloads)).differs_from(last):
            last, since = activity, time.monotonic()
        elif time.monotonic() - since > timeout:
            process.kill(
                f"its start made no progress for {timeout:.0f} s; see docs/troubleshooting.md"
            )
            return


def _activity(process: GuardedProcess, downloads: Path) -> Activity:
    members, total = process.members(), 0
    for member in members:
        with contextlib.suppress(psutil.Error):
            total += member.memory_info().rss
            counters = member.io_counters()
            total += counters.read_chars + counters.write_chars
    # It may be waiting for another process to fetch the weights.
    for file in downloads.glob("models--*/blobs/*.incomplete"):
        with contextlib.suppress(OSError):
            total += 512 * file.stat().st_blocks
    return Activity(frozenset(member.pid for member in members), total)
