"""Classifies engine errors. vLLM reports them only as text, which only this module parses."""

import re
from enum import Enum

# A failed rank logs this and stays alive, while the other ranks wait minutes for it.
RANK_FAILED = "WorkerProc hit an exception"
# vLLM ends a failed start with this, whatever the cause.
ONLY_POINTS_BACK = "See root cause above"


class Fault(Enum):
    """A kind of error, whose value is the pattern of its message. The first match wins."""

    HUNG_START = r"its start made no progress"
    OUT_OF_MEMORY = r"out of memory"
    MISSING_WEIGHTS = r"checkpoint lacks weights|were not initialized from checkpoint"
    SHARED_MEMORY_FULL = r"insufficient space in /dev/shm"
    PORT_TAKEN = r"address already in use"
    # limit_mm_per_prompt is too low; the images themselves are fine.
    TOO_MANY_IMAGES = r"at most \d+ image"
    IMAGE_TOO_LARGE = r"encoder cache"
    PROMPT_TOO_LONG = r"maximum model length|context length|too large"
    OTHER = r""


# Other errors follow from these, so they are the ones to show.
ROOT_CAUSES = (Fault.OUT_OF_MEMORY, Fault.MISSING_WEIGHTS, Fault.SHARED_MEMORY_FULL)


def classify(message: object) -> Fault:
    return next(fault for fault in Fault if re.search(fault.value, str(message), re.IGNORECASE))


def last_cause(message: str) -> str:
    """Return the last line of an error that says what went wrong."""
    lines = message.strip().splitlines() or [""]
    return next((line for line in reversed(lines) if ONLY_POINTS_BACK not in line), lines[-1])
