"""Calls a function where code that a model wrote can do no harm. docs/safety.md has the rules.

A fork of this process would hold its secrets. So calls go to a server that is started with a clean
environment, which imports the function's modules once, and forks for each call.
"""

import contextlib
import functools
import io
import os
import pickle
import re
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from opencompass_fastvllm.errors import FastVLLMError

# `--no-sandbox` sets this, so that it reaches the processes of tasks too.
OFF_VARIABLE = "FASTVLLM_NO_SANDBOX"
KEPT_VARIABLES = re.compile(r"HOME|LANG|LC_[A-Z]+|LD_LIBRARY_PATH|PATH|PYTHON(HOME|UTF8)|TMPDIR|TZ")
# A thread for each core would use up a program's address space.
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("MKL", "OMP", "OPENBLAS")}


class SandboxError(FastVLLMError, RuntimeError):
    """A call in the sandbox did not return."""


class Stopped(SandboxError):
    """The call passed a limit, or its process crashed."""


class Job(NamedTuple):
    function: bytes  # pickled apart, since loading it needs the caller's sys.path
    seconds: float
    readable: Sequence[Path]
    search_path: list[str]
    working_folder: Path


def is_off() -> bool:
    return os.environ.get(OFF_VARIABLE) == "1"


@contextlib.contextmanager
def turned_off(wanted: bool) -> Iterator[None]:
    if not wanted or is_off():
        yield
        return
    os.environ[OFF_VARIABLE] = "1"
    try:
        yield
    finally:
        del os.environ[OFF_VARIABLE]


@functools.cache
def why_unavailable() -> str:
    """Return why this machine cannot confine a process, or "" if a trial shows that it can."""
    try:
        call(os.getpid, seconds=60)
    except (SandboxError, ImportError, OSError) as error:
        return str(error).strip().splitlines()[-1]
    return ""


def call(function: Callable[[], Any], seconds: float, readable: Sequence[Path] = ()) -> Any:
    """Return `function()` as plain data. Besides Python and the system, it may read `readable`."""
    ours, theirs = socket.socketpair()
    ours.setblocking(True)  # in spite of any socket.setdefaulttimeout
    with Connection(ours.detach()) as connection:
        try:
            with theirs:
                socket.send_fds(_server()[0], [b"."], [theirs.fileno()])
            connection.send(
                Job(cloudpickle.dumps(function), seconds, readable, sys.path, Path.cwd())
            )
            reply = connection.recv_bytes()
        except (EOFError, ConnectionError):
            _server.cache_clear()
            raise SandboxError("The sandbox's server stopped.") from None
    outcome, *content = _DataUnpickler(io.BytesIO(reply)).load()
    if outcome == "returned":
        return content[0]
    if outcome == "lacks a module":
        raise ImportError(content[0], name=content[1])
    raise (Stopped if outcome == "stopped" else SandboxError)(content[0])


class _DataUnpickler(pickle.Unpickler):
    """Loads only built-in data, since the model's code could have written the reply."""

    def find_class(self, module: str, name: str) -> Any:
        raise SandboxError(f"The sandbox replied with a {module}.{name}, which is not plain data.")


@functools.cache
def _server() -> tuple[socket.socket, subprocess.Popen[bytes]]:
    """Start the server. It exits when this process does."""
    ours, theirs = socket.socketpair()
    env = {name: value for name, value in os.environ.items() if KEPT_VARIABLES.fullmatch(name)}
    code = (
        f"import sys; sys.path[:] = {list(map(str, sys.path))!r}; "
        f"from {__name__}.server import serve; serve({theirs.fileno()})"
    )
    with theirs:
        return ours, subprocess.Popen(
            [sys.executable, "-c", code],
            env=env | ONE_THREAD,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            start_new_session=True,  # it outlives Ctrl-C, to stop the call and clean up
        )
