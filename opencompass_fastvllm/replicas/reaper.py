"""Kills a process group when standard input closes, which happens however the owner exits."""

import contextlib
import os
import re
import signal
import sys
import time
from collections.abc import Iterable
from pathlib import Path

import psutil

# Python's resource tracker removes the group's /dev/shm files after the other processes exit.
TRACKER = "multiprocessing.resource_tracker"
TRACKER_SECONDS = 2
# Files that vLLM creates without the tracker. Any other file in /dev/shm may be the user's.
UNTRACKED = re.compile(r"/dev/shm/(.*-cpushm_\d+|vllm_offload_.*\.mmap)")


def members(group: int) -> list[psutil.Process]:
    """Return the live processes of a process group."""
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getpgid(pid) == group and (process := psutil.Process(pid)).cmdline():
                found.append(process)
    return found


def untracked_files(group: int) -> set[str]:
    found: set[str] = set()
    for process in members(group):
        with contextlib.suppress(OSError):
            mapped = Path(f"/proc/{process.pid}/maps").read_text(errors="replace").split()
            found |= set(filter(UNTRACKED.fullmatch, mapped))
    return found


def end(group: int, seen_earlier: Iterable[str] = ()) -> None:
    """Kill a process group and remove its shared memory files."""
    files = {*seen_earlier, *untracked_files(group)}
    for process in members(group):
        with contextlib.suppress(psutil.Error):
            if TRACKER not in " ".join(process.cmdline()):
                process.kill()
    deadline = time.monotonic() + TRACKER_SECONDS
    while members(group) and time.monotonic() < deadline:
        time.sleep(0.05)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
    for file in files:
        with contextlib.suppress(OSError):
            Path(file).unlink()


if __name__ == "__main__":
    sys.stdin.read()
    end(int(sys.argv[1]))
