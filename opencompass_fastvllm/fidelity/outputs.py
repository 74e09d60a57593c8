"""An output's tokens, with the log-probabilities that an engine gave at each of them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


class CheckedOutput(NamedTuple):
    """An output with the model's raw log-probabilities, before temperature and penalties."""

    prompt: list[int]
    tokens: Ints
    logprobs: Floats  # of those tokens
    # At each position, the likeliest tokens, in descending order.
    top_tokens: Ints
    top_logprobs: Floats


class DecodingSpeed(NamedTuple):
    tokens_per_second: float
    tokens_per_step: float  # for one sequence
    sequences: int
