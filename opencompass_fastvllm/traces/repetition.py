"""Measures repetition in token sequences. `loops` decides what counts as a loop."""

from array import array
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint32]
Mask = NDArray[np.bool_]
MULTIPLIER = np.uint32(0x9E3779B1)


def as_hashes(tokens: Sequence[int]) -> Hashes:
    return np.array(tokens, dtype=np.int64).astype(np.uint32)


def widen(hashes: Hashes, width: int, to: int) -> Hashes:
    """Turn hashes of `width`-token runs into hashes of `to`-token runs, by doubling."""
    while width < to:
        left = (hashes[:-width] + np.uint32(width)) * MULTIPLIER
        left ^= left >> np.uint32(15)
        hashes = left * MULTIPLIER + hashes[width:]
        width *= 2
    return hashes


def occurs_three_times(hashes: Hashes, last: int) -> Mask:
    """Return a mask of which of the `last` runs occur at least three times in `hashes`."""
    ordered = np.sort(hashes)
    recent = hashes[-last:]
    third = np.searchsorted(ordered, recent) + 2
    found: Mask = (third < len(ordered)) & (ordered[np.minimum(third, len(ordered) - 1)] == recent)
    return found


def covered(run_ends: Mask, width: int) -> Mask:
    """Return a mask of the tokens that lie in any flagged run of `width` tokens."""
    return np.convolve(run_ends, np.ones(width))[width - 1 :] > 0


def shared_tokens(source: Sequence[int], other: Sequence[int], width: int = 16) -> int:
    """Count the tokens of `source` that end a run which also occurs in `other`."""
    if min(len(source), len(other)) < width:
        return 0
    ours, theirs = (widen(as_hashes(tokens), 1, width) for tokens in (source, other))
    return int(np.isin(ours, theirs).sum())


def common_length(first: "array[int]", second: "array[int]") -> int:
    """Return the length of the common prefix."""
    size = min(len(first), len(second))
    differing = np.flatnonzero(np.asarray(first)[:size] != np.asarray(second)[:size])
    return int(differing[0]) if len(differing) else size
