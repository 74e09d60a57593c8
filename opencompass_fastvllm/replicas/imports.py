"""Makes imports faster and safer in the processes that this package starts."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collecting() -> Iterator[None]:
    """Pause garbage collection, which otherwise takes a sixth of the time to import vLLM."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def search_working_folder_last() -> None:
    """Move the working folder to the end of sys.path.

    `python -m` puts it first, where a user's evaluate.py would shadow a library.
    """
    sys.path.append(sys.path.pop(0))
