"""Keep standard output clean for a command's JSON."""

import contextlib
import os
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def all_output_to_stderr() -> Iterator[None]:
    """Send this process's standard output, and that of its children, to standard error."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)
