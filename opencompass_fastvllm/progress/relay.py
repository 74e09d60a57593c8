"""Relays tasks' progress and warnings to a command whose output is redirected.

Tasks append log records to a temporary file, which the command follows. Unlike a socket, a file
never blocks a task while the command is not reading.
"""

import contextlib
import logging
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

VARIABLE = "FASTVLLM_RELAY"
POLL_SECONDS = 0.5


class _RelayHandler(logging.FileHandler):
    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):  # the command has ended, or is on another machine
            super().emit(record)

    def format(self, record: logging.LogRecord) -> str:
        return with_level(record)

    def filter(self, record: logging.LogRecord) -> bool:
        is_progress = getattr(record, "log_only", False) or getattr(record, "relayed", False)
        return record.levelno >= logging.WARNING or is_progress


def with_level(record: logging.LogRecord) -> str:
    """Return a record's message, with its level in front if it is a warning or an error."""
    prefix = f"{record.levelname}: " if record.levelno >= logging.WARNING else ""
    return prefix + record.getMessage()


def attach(logger: logging.Logger) -> None:
    """Relay the logger's progress lines and warnings, if a command is listening."""
    if path := os.environ.get(VARIABLE):
        logger.addHandler(_RelayHandler(path, encoding="utf-8", errors="replace", delay=True))


@contextlib.contextmanager
def listening(show: Callable[[str], None]) -> Iterator[None]:
    """Pass each line that child tasks relay to `show`. On a terminal, tasks print directly."""
    if sys.stdout.isatty():
        yield
        return
    ended = threading.Event()
    with (
        tempfile.TemporaryDirectory(prefix="fastvllm-relay-") as folder,
        Path(folder, "log").open("w+", encoding="utf-8", errors="replace") as inbox,
    ):

        def follow() -> None:
            is_last = False
            while not is_last:
                is_last = ended.wait(POLL_SECONDS)
                for line in inbox.readlines():
                    show(line.rstrip("\n"))

        listener = threading.Thread(target=follow, daemon=True)
        listener.start()
        os.environ[VARIABLE] = inbox.name
        try:
            yield
        finally:
            os.environ.pop(VARIABLE, None)
            ended.set()
            listener.join()
