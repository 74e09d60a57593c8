"""Runs a command that may take too long."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from typing import Any

import psutil


def run_for(seconds: float, command: Sequence[str], **options: Any) -> tuple[bool, float]:
    """Return whether the command ended by itself, and when it ended or was stopped."""
    with subprocess.Popen(command, **options) as process:
        try:
            if process.wait(seconds):
                raise subprocess.CalledProcessError(process.returncode, command)
            return True, time.time()
        except subprocess.TimeoutExpired:
            stopped_at = time.time()
            _kill_tree(psutil.Process(process.pid))
            return False, stopped_at


def _kill_tree(root: psutil.Process) -> None:
    family = [root, *root.children(recursive=True)]
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
            if os.getpgid(process.pid) == process.pid:  # an engine's group may hold orphans
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
    psutil.wait_procs(family, timeout=10)  # the next arm needs the GPU's memory
