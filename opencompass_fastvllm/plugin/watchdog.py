"""Ends a task in good order: on SIGTERM, or when its `opencompass` command has been killed."""

import contextlib
import functools
import logging
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from opencompass_fastvllm.inference.pools import close_all
from opencompass_fastvllm.storage.run_folder import RunFolder

log = logging.getLogger(__name__)
INFER_ONLY = re.compile(r" (-m|--mode)[ =]?infer\b")


def _pid(invocation: str) -> int | None:
    tail = invocation.rpartition("_")[2]
    return int(tail) if tail.isdecimal() else None


def own_invocation(run: RunFolder | None) -> str:
    """Return the name of the command that launched this task. On Slurm, take the newest."""
    known = run.invocations() if run else []
    family = {os.getpid(), *(process.pid for process in psutil.Process().parents())}
    ours = [name for name in known if _pid(name) in family] or known
    return ours[-1] if ours else f"process_{os.getpid()}"


def launched_to_score(invocation: str) -> bool:
    """Return whether the command that launched this task is on this machine, and will score."""
    commands = {parent.pid: parent.cmdline for parent in psutil.Process().parents()}
    command = (commands | {os.getpid(): lambda: sys.argv}).get(_pid(invocation) or 0)
    return command is not None and not INFER_ONLY.search(" ".join(command()))


def logs_to_run_folder(run: RunFolder) -> bool:
    """Return whether stdout is in the run's logs, as for a task of LocalRunner alone."""
    return Path("/proc/self/fd/1").resolve().is_relative_to(run.logs.resolve())


@contextlib.contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Make SIGTERM unwind the stack as Ctrl-C does, so that unfinished outputs are saved."""
    is_main = threading.current_thread() is threading.main_thread()
    if not (is_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL):
        yield
        return
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@functools.cache
def follow(run: RunFolder) -> None:
    """End this task, and so its engines, when the command that launched it ends."""
    pids = {_pid(name) for name in run.invocations()}
    if not pids or not logs_to_run_folder(run):
        return
    launcher = next((parent for parent in psutil.Process().parents() if parent.pid in pids), None)
    threading.Thread(target=_exit_after, args=(launcher,), daemon=True).start()


def _exit_after(launcher: psutil.Process | None) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        while launcher and launcher.is_running() and launcher.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    log.warning("The opencompass command has ended, so this task stops. Resume with -r.")
    try:
        close_all()
    finally:
        os.kill(os.getpid(), signal.SIGKILL)
