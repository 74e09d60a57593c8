"""An output's tokens, with the log-probabilities that an engine gave at each of them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


class CheckedOutput(NamedTuple):
    """Log-probabilities are the model's own, before temperature and penalties."""

    prompt: list[int]
    tokens: Ints
    logprobs: Floats  # of those tokens
    # At each place, the likeliest tokens, in falling order.
    top_tokens: Ints
    top_logprobs: Floats


class DecodingSpeed(NamedTuple):
    tokens_per_second: float
    tokens_per_step: float  # for one sequence
    sequences: int
