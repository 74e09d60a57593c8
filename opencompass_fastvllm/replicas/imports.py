"""Faster imports, for processes that are ours alone."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collecting() -> Iterator[None]:
    """A sixth of importing vLLM is the collector scanning objects that never die."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
