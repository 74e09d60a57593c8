"""95% intervals for a mean over questions."""

import math
from collections.abc import Sequence
from statistics import fmean, pvariance, stdev

Z = 1.96


def wilson(share: float, trials: float) -> tuple[float, float]:
    pull = Z * Z / trials
    middle = (share + pull / 2) / (1 + pull)
    reach = Z * math.sqrt(share * (1 - share) / trials + pull / (4 * trials)) / (1 + pull)
    return max(0.0, middle - reach), min(1.0, middle + reach)


def of_rewards(means: Sequence[float]) -> tuple[float, float]:
    """Return Student's interval, from the mean reward of each of two or more questions."""
    from scipy.special import stdtrit  # slow to import

    reach = float(stdtrit(len(means) - 1, 0.975)) * stdev(means) / math.sqrt(len(means))
    return fmean(means) - reach, fmean(means) + reach


def over_questions(means: Sequence[float], repeats: int) -> tuple[float, float]:
    """Return Wilson's interval, with repeats as further trials as far as the spread allows."""
    questions, share = len(means), fmean(means)
    # A small set may happen to hold no question that is always missed, or always solved.
    padded = [*means, 0, 1]
    middle = fmean(padded)
    worth = min(repeats, middle * (1 - middle) / pvariance(padded))
    return wilson(share, questions * max(1, worth))
