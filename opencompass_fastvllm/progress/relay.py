"""Brings tasks' progress and warnings to a command whose output is redirected."""

import contextlib
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from unittest.mock import patch

VARIABLE = "FASTVLLM_RELAY"
POLL_SECONDS = 0.5


def send(message: str) -> None:
    if path := os.environ.get(VARIABLE):
        with contextlib.suppress(OSError):  # the command has ended, or is on another machine
            descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
            with os.fdopen(descriptor, "w", encoding="utf-8", errors="replace") as file:
                file.write(message + "\n")


@contextlib.contextmanager
def listening(say: Callable[[str], None]) -> Iterator[None]:
    """On a terminal, tasks write there themselves."""
    if sys.stdout.isatty():
        yield
        return
    ended = threading.Event()
    with (
        tempfile.NamedTemporaryFile("r", encoding="utf-8", errors="replace") as inbox,
        patch.dict(os.environ, {VARIABLE: inbox.name}),
    ):

        def repeat() -> None:
            is_last = False
            while not is_last:
                is_last = ended.wait(POLL_SECONDS)
                for line in inbox.readlines():
                    say(line.rstrip("\n"))

        listener = threading.Thread(target=repeat, daemon=True)
        listener.start()
        try:
            yield
        finally:
            ended.set()
            listener.join()
