"""The sandbox's server: forks a confined process for each call, and keeps it within its limits."""

import contextlib
import os
import pickle
import signal
import socket
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any, NoReturn

import psutil

from opencompass_fastvllm.sandbox import Job

# Evaluators start a few processes for each core.
MOST_PROCESSES = 256 + 4 * (os.cpu_count() or 1)
SHARE_OF_FREE_MEMORY = 0.75
POLL_SECONDS = 0.05
PLAIN_TYPES = (bool, bytes, float, int, str, type(None))


def serve(descriptor: int) -> None:
    callers = socket.socket(fileno=descriptor)
    while received := socket.recv_fds(callers, 1, 1)[1]:
        with Connection(received[0]) as caller, contextlib.suppress(EOFError, ConnectionError):
            job = caller.recv()
            try:
                reply = _run(job, caller, descriptor)
            except Exception as error:
                reply = _failure(error)
            caller.send_bytes(reply)


def _run(job: Job, caller: Connection, listener: int) -> bytes:
    from opencompass_fastvllm.sandbox import rules  # if this fails, the caller is told why

    sys.path[:] = job.search_path
    os.chdir(job.working_folder)
    function = pickle.loads(job.function)
    readable = rules.readable_paths(job.readable)
    memory = int(SHARE_OF_FREE_MEMORY * psutil.virtual_memory().available)
    with (
        tempfile.TemporaryDirectory(prefix="fastvllm-sandbox-") as scratch,
        tempfile.TemporaryFile() as reply,
    ):

        def confined() -> Any:
            os.setsid()
            for descriptor in (caller.fileno(), listener):
                os.close(descriptor)
            # OpenCompass's data is often at a relative path. The link gives no right to read it.
            Path(scratch, "data").symlink_to(job.working_folder / "data")
            rules.confine(Path(scratch), readable, memory)
            return function()

        if not (leader := os.fork()):
            _reply_and_exit(confined, reply)
        try:
            problem = _supervise(leader, job.seconds, memory, caller)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(leader, signal.SIGKILL)  # no process can leave the group
            with contextlib.suppress(ChildProcessError):
                os.waitpid(leader, 0)
        reply.seek(0)
        if not problem and (content := reply.read()):
            return content
    return pickle.dumps(("stopped", problem or "Its process crashed."))


def _reply_and_exit(function: Callable[[], Any], reply: IO[bytes]) -> NoReturn:
    leader = os.getpid()
    try:
        try:
            content = pickle.dumps(("returned", _as_data(function())))
        except BaseException as error:
            content = _failure(error)
        if os.getpid() == leader:  # the model's code may have forked
            reply.write(content)
            reply.flush()
    finally:
        os._exit(0)


def _failure(error: BaseException) -> bytes:
    if isinstance(error, ImportError):
        name = error.name or getattr(error.__context__, "name", None)
        return pickle.dumps(("lacks a module", str(error), name))
    return pickle.dumps(("failed", "".join(traceback.format_exception(error))))


def _as_data(value: Any) -> Any:
    if type(value) in PLAIN_TYPES:
        return value
    if hasattr(value, "tolist"):  # numpy's arrays and numbers
        return _as_data(value.tolist())
    if isinstance(value, Mapping):
        return {_as_data(key): _as_data(item) for key, item in value.items()}
    for kind in (list, tuple, set):
        if isinstance(value, kind):
            return kind(map(_as_data, value))
    return str(value)


def _supervise(leader: int, seconds: float, memory: int, caller: Connection) -> str:
    """Wait for the call to end, and return the limit that it passed, if any.

    The kernel limits processes only by user, and never root's, so they are counted here.
    """
    process, deadline = psutil.Process(leader), time.monotonic() + seconds
    free_at_first = psutil.virtual_memory().available
    killed = None
    while not caller.poll():  # it sends nothing more, so this means that it has gone
        with contextlib.suppress(psutil.TimeoutExpired):
            process.wait(POLL_SECONDS)
            return f"It used over {memory / 2**30:.1f} GiB of memory." if killed == leader else ""
        group = _process_group(leader)
        if time.monotonic() > deadline:
            return f"It took over {seconds:,.0f} s."
        if len(group) > MOST_PROCESSES:
            return f"It started over {MOST_PROCESSES} processes."
        if free_at_first - psutil.virtual_memory().available > memory:  # a quick test first
            sizes = {member: _memory_of(member) for member in group}
            if sum(sizes.values()) > memory:
                largest = max(sizes, key=sizes.__getitem__)
                with contextlib.suppress(psutil.Error):
                    largest.kill()
                killed = largest.pid
    return "It was cancelled."


def _process_group(leader: int) -> list[psutil.Process]:
    members = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getpgid(pid) == leader and (member := psutil.Process(pid)).status() != "zombie":
                members.append(member)
    return members


def _memory_of(process: psutil.Process) -> int:
    with contextlib.suppress(psutil.Error):
        return int(process.memory_full_info().pss)  # counts the pages that forks share only once
    return 0
