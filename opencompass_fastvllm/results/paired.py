"""Whether two scores on the same questions really differ. docs/compare.md has the method."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

LEVEL = 0.05
# A difference of this many standard errors is found four times in five.
DETECTABLE = 2.8
SMALLEST_OF_INTEREST = 0.01


class Means(NamedTuple):
    by_question: Mapping[str, float]
    repeats: int
    are_shares: bool = True  # of right answers, and not rewards on a scale of their own
    scale: int = 100  # as in DatasetResult


class Difference(NamedTuple):
    """B minus A, on a scale from -1 to 1 or on that of the rewards."""

    mean: float
    low: float
    high: float
    p: float
    # What it would take to tell a difference of this size. None if no repeats would do.
    sought: float
    questions_needed: int
    repeats_needed: int | None


def paired(a: Means, b: Means, weights: Mapping[str, float] | None = None) -> Difference:
    """Run a t test over the questions that both have, each with its mean over its repeats."""
    from scipy.special import stdtr, stdtrit  # slow to import

    shared = [question for question in a.by_question if question in b.by_question]
    gaps = [b.by_question[question] - a.by_question[question] for question in shared]
    if weights:
        gaps = [gap * weights[question] for gap, question in zip(gaps, shared, strict=True)]
    count, mean = len(gaps), fmean(gaps)
    # As if some of a question had gone each way, or runs that happen to agree would seem certain.
    padding = 1 if min(a.repeats, b.repeats) == 1 else 0.5
    span, bound, are_shares = 1.0, 1.0, a.are_shares and b.are_shares
    if not are_shares:  # a reward's scale shows only in its values
        values = [side.by_question[question] for side in (a, b) for question in shared]
        span, bound = (max(values) - min(values)) or abs(values[0]) or 1, math.inf
        padding *= fmean([gap**2 for gap in gaps if gap] or [span**2])
    variance = (sum((gap - mean) ** 2 for gap in gaps) + padding) / max(1, count - 1)
    error, freedom = math.sqrt(variance / count), max(1, count - 1)
    reach = error * float(stdtrit(freedom, 1 - LEVEL / 2))

    sought = max(abs(mean), SMALLEST_OF_INTEREST * span)
    allowed = (sought / DETECTABLE) ** 2
    # The part of the variance that repeats shrink. With one repeat, it may be all of it.
    within = [_within(side, shared, variance / 2) for side in (a, b)]
    between = max(0, variance - within[0] / a.repeats - within[1] / b.repeats)
    room = allowed * count - between if are_shares else 0
    repeats = (
        max(min(a.repeats, b.repeats) + 1, math.ceil(sum(within) / room)) if room > 0 else None
    )
    return Difference(
        mean,
        max(-bound, mean - reach),
        min(bound, mean + reach),
        2 * float(stdtr(freedom, -abs(mean) / error)),
        sought,
        math.ceil(variance / allowed),
        repeats,
    )


def _within(side: Means, questions: Sequence[str], otherwise: float) -> float:
    if side.repeats == 1:
        return otherwise
    means = (side.by_question[question] for question in questions)
    return fmean(mean * (1 - mean) for mean in means) * side.repeats / (side.repeats - 1)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p values so that the chance of any false finding among them stays at the level."""
    adjusted, largest = [1.0] * len(p_values), 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        largest = max(largest, (len(p_values) - rank) * p_values[place])
        adjusted[place] = min(1.0, largest)
    return adjusted
