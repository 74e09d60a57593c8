"""Writes this process's heartbeat into the run's folder, for `fastvllm status`."""

import contextlib
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path

from opencompass_fastvllm.credentials import scrubbed
from opencompass_fastvllm.errors import StorageError
from opencompass_fastvllm.storage.heartbeats import (
    Ending,
    Generation,
    Heartbeat,
    LoggedWarning,
    write_heartbeat,
)
from opencompass_fastvllm.storage.run_folder import RunFolder

BEAT_SECONDS = 5.0
LONGEST_WARNING = 600


class _LastWarning(logging.Handler):
    warning: LoggedWarning | None = None

    def emit(self, record: logging.LogRecord) -> None:
        message = scrubbed(record.getMessage())[:LONGEST_WARNING]
        # A message may quote a file name that is not valid Unicode, which JSON cannot hold.
        self.warning = LoggedWarning(record.created, message.encode(errors="replace").decode())


last_warning = _LastWarning(logging.WARNING)


def pid_namespace() -> str:
    """Name the set of processes that this one can see. Containers may share a host name."""
    with contextlib.suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    return ""


class HeartbeatWriter:
    """Writes from a thread of its own, so that a process that is busy still counts as alive."""

    def __init__(
        self,
        run: RunFolder,
        invocation: Callable[[], str],
        generation: Callable[[], Generation | None] = lambda: None,
    ) -> None:
        self._file = run.heartbeats.absolute() / f"{uuid.uuid4().hex[:8]}.json"
        self._invocation, self._generation = invocation, generation
        self._started = time.time()
        self._closed = threading.Event()
        self._write(None)
        self._thread = threading.Thread(target=self._beat, daemon=True)
        self._thread.start()

    def close(self, ending: Ending) -> None:
        self._closed.set()
        self._thread.join()
        self._write(ending)

    def _beat(self) -> None:
        while not self._closed.wait(BEAT_SECONDS):
            self._write(None)

    def _write(self, ending: Ending | None) -> None:
        heartbeat = Heartbeat(
            invocation=self._invocation(),
            host=socket.gethostname(),
            pid=os.getpid(),
            pid_namespace=pid_namespace(),
            started=self._started,
            written=time.time(),
            ending=ending,
            warning=last_warning.warning,
            generation=self._generation(),
        )
        with contextlib.suppress(StorageError):  # the journal reports a full disk
            write_heartbeat(self._file, heartbeat)
