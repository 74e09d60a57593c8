"""Keep standard output clean for a command's JSON."""

import contextlib
import sys
from collections.abc import Iterator

from opencompass_fastvllm.progress.command_log import descriptors_sent_to


@contextlib.contextmanager
def all_output_to_stderr() -> Iterator[None]:
    """Send this process's standard output, and that of its children, to standard error."""
    with descriptors_sent_to(2, (1,)), contextlib.redirect_stdout(sys.stderr):
        yield
