"""Run a function in a child process, because it may hang, crash or change global state."""

import multiprocessing
from collections.abc import Callable
from typing import TypeVar, cast

T = TypeVar("T")


class NoReply(Exception):
    """The child process crashed or ran out of time."""


def run_in_subprocess(function: Callable[[], T], seconds: float) -> T:
    """Return `function()` from a fork of this process, which is killed after `seconds`."""
    # Not a pool: an executor cannot kill its worker, and a Pool's worker cannot start processes.
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=lambda: sender.send(function()))
    process.start()
    sender.close()
    try:
        if not receiver.poll(seconds):
            raise NoReply(f"no reply in {seconds} s")
        return cast(T, receiver.recv())
    except EOFError:
        raise NoReply("its process crashed") from None
    finally:
        process.kill()
        process.join()
