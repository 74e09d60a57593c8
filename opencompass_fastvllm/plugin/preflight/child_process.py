"""Runs a check in a process of its own, since it may hang, crash or leave things behind."""

import multiprocessing
from collections.abc import Callable


class NoReply(Exception):
    pass


def ask_apart(question: Callable[[], str], seconds: float) -> str:
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=lambda: sender.send(question()))
    process.start()
    sender.close()
    try:
        if not receiver.poll(seconds):
            raise NoReply(f"no reply in {seconds} s")
        return str(receiver.recv())
    except EOFError:
        raise NoReply("its process crashed") from None
    finally:
        process.kill()
        process.join()
