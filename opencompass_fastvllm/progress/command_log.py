"""Keeps what libraries print off the terminal, and writes it to the run's log with our lines."""

import contextlib
import io
import logging
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from opencompass_fastvllm import credentials
from opencompass_fastvllm.progress import relay

# What importing the libraries printed, before there was a run to log it in.
_from_imports: list[str] = []


@contextlib.contextmanager
def holding_output(debug: bool) -> Iterator[None]:
    """Keep the block's output for the run's log. Show it after all if the block fails."""
    if debug:
        yield
        return
    with tempfile.TemporaryFile("w+", errors="replace") as held:
        try:
            # By descriptor, since a library's log handler keeps the stream that it finds at import.
            with descriptors_sent_to(held.fileno(), (1, 2)):
                yield
        except BaseException:
            held.seek(0)
            sys.stderr.write(held.read())
            raise
        held.seek(0)
        _from_imports.append(held.read())


@contextlib.contextmanager
def descriptors_sent_to(target: int, descriptors: Sequence[int]) -> Iterator[None]:
    """Point these file descriptors at `target` for the block, which child processes inherit."""
    kept = {number: os.dup(number) for number in descriptors}

    def send(targets: dict[int, int]) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        for number, descriptor in targets.items():
            os.dup2(descriptor, number)

    send(dict.fromkeys(kept, target))
    try:
        yield
    finally:
        send(kept)
        for descriptor in kept.values():
            os.close(descriptor)


class CommandLog(logging.Handler):
    """Logs everything, and shows only this package's messages and the libraries' warnings."""

    def __init__(self, show: Callable[[str], None]) -> None:
        super().__init__(logging.INFO)
        self._show = show
        self._file: Path | None = None
        self._waiting = list(_from_imports)
        _from_imports.clear()

    def open(self, file: Path) -> None:
        self._file = file
        self._append("")

    def notify(self, message: str) -> None:
        self.keep(message)
        self._show(message)

    def keep(self, message: str) -> None:
        self._append(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {message}\n")

    def emit(self, record: logging.LogRecord) -> None:
        is_news = record.levelno >= logging.WARNING or getattr(record, "for_the_user", False)
        (self.notify if is_news else self.keep)(relay.with_level(record))

    @contextlib.contextmanager
    def keeping_stdout(self) -> Iterator[None]:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            try:
                yield
            finally:
                self._append(printed.getvalue())

    def _append(self, text: str) -> None:
        self._waiting.append(text)
        if self._file:
            text, self._waiting = "".join(self._waiting), []
            with contextlib.suppress(OSError):  # the writes that matter report a full disk
                self._file.parent.mkdir(parents=True, exist_ok=True)
                with self._file.open("a", encoding="utf-8", errors="replace") as file:
                    file.write(credentials.scrubbed(text))
