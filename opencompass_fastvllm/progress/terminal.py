"""Routes log messages and progress bars to the user's terminal.

Without --debug, OpenCompass sends a task's output to a log file that the user does not see.
"""

import contextlib
import functools
import logging
import os
import sys
import threading
from pathlib import Path
from typing import TextIO

from rich.progress import Progress as Bars

from opencompass_fastvllm.progress import heartbeat, relay

_package_log = logging.getLogger("opencompass_fastvllm")
_launcher_terminal: list[TextIO] = []
_showing: list[Bars] = []
_drawing = threading.RLock()


def screen() -> TextIO | None:
    """Return the terminal that the user is looking at, if there is one."""
    if sys.stderr.isatty():
        return sys.stderr
    with contextlib.suppress(OSError):
        for terminal in _launcher_terminal:
            if os.tcgetpgrp(terminal.fileno()) == os.getpgrp():  # not a background job
                return terminal
    return None


@functools.cache
def mirror_to_launcher() -> None:
    """Also show this task's messages to the user who launched it."""
    relay.attach(_package_log)
    with contextlib.suppress(OSError):
        _launcher_terminal.append(Path("/dev/tty").open("w", buffering=1))  # noqa: SIM115


def show(bars: Bars) -> None:
    with _drawing, contextlib.suppress(OSError):
        if bars not in _showing:
            _showing.append(bars)
            bars.start()
            bars.console.show_cursor()  # a killed task could not restore the cursor
        bars.refresh()


def hide(bars: Bars) -> None:
    with _drawing, contextlib.suppress(OSError):
        if bars in _showing:
            _showing.remove(bars)
            bars.stop()


class _Forwarder(logging.Handler):
    def __init__(self, target: logging.Logger) -> None:
        super().__init__()
        self._target = target

    def emit(self, record: logging.LogRecord) -> None:
        message, terminal = record.getMessage(), screen()
        mirrored = terminal in _launcher_terminal and not getattr(record, "log_only", False)
        with _drawing, contextlib.suppress(OSError):
            for bars in list(_showing) if mirrored or sys.stderr.isatty() else ():
                hide(bars)  # the next refresh redraws them below the message
            is_drawn = terminal and getattr(record, "log_only", False)
            self._target.log(record.levelno, message, extra={"for_the_user": not is_drawn})
            if mirrored:
                print(f"\r{relay.with_level(record)}", file=terminal)


def forward_logs_to(target: logging.Logger) -> None:
    """Send this package's messages through OpenCompass's logger, and to the user's terminal."""
    if not any(isinstance(handler, _Forwarder) for handler in _package_log.handlers):
        _package_log.addHandler(_Forwarder(target))
        _package_log.addHandler(heartbeat.last_warning)
        _package_log.setLevel(logging.INFO)
        _package_log.propagate = False
