"""What went wrong in an engine. vLLM says so only in words, and only this module reads them."""

import re
from enum import Enum

# A rank logs this and lives on, while the others wait minutes for it.
RANK_FAILED = "WorkerProc hit an exception"


class Fault(Enum):
    """Each with its wording. The first that matches is the one."""

    HUNG_START = r"its start made no progress"
    OUT_OF_MEMORY = r"out of memory"
    MISSING_WEIGHTS = r"checkpoint lacks weights|were not initialized from checkpoint"
    PORT_TAKEN = r"address already in use"
    # limit_mm_per_prompt is too low, which is no fault of the images.
    TOO_MANY_IMAGES = r"at most \d+ image"
    IMAGE_TOO_LARGE = r"encoder cache"
    PROMPT_TOO_LONG = r"maximum model length|context length|too large"
    OTHER = r""


def classify(message: object) -> Fault:
    return next(fault for fault in Fault if re.search(fault.value, str(message), re.IGNORECASE))
