"""Which scores cannot be told from the best. docs/report.md has the method."""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist, fmean
from typing import Literal, NamedTuple

from opencompass_fastvllm.results.benchmark_scores import BenchmarkScore
from opencompass_fastvllm.results.compare import Pair, comparisons_of
from opencompass_fastvllm.results.intervals import Z
from opencompass_fastvllm.results.paired import LEVEL, holm
from opencompass_fastvllm.results.same_questions import PAIRINGS
from opencompass_fastvllm.results.samples import DatasetResult

Standing = Literal["best", "tied", "worse"]


class Lead(NamedTuple):
    """How far the best model is ahead of another."""

    size: float
    margin: float  # how much smaller the lead may be, at 95%
    p: float


def lead_over(best: BenchmarkScore, other: BenchmarkScore) -> Lead | None:
    """Test question by question if they pair, and else by the two intervals, if there are any."""
    candidates = (
        _paired(a.graded, b.graded) for a, b in zip(other.parts, best.parts, strict=False)
    )
    pairs = list(filter(None, candidates))
    if len(pairs) == len(best.parts) == len(other.parts):
        found = comparisons_of(pairs)[-1]
        return Lead(found.difference, found.difference - found.low, found.p)
    high, low = best.score, other.score
    if high.score is None or high.low is None or low.score is None or low.high is None:
        return None
    return _lead(high.score - low.score, math.hypot(high.score - high.low, low.high - low.score))


def _paired(a: DatasetResult, b: DatasetResult) -> Pair | None:
    """Pair the questions as `fastvllm compare` does."""
    for first, second in (pair for find in PAIRINGS.values() for pair in find([a], [b])):
        # A few questions that two sets happen to share say less than the two whole scores do.
        shared = first.questions.keys() & second.questions.keys()
        if 2 * len(shared) > min(len(first.questions), len(second.questions)):
            return first, second
    return None


def mean_lead(leads: Sequence[Lead | None]) -> Lead | None:
    """Average the leads on several benchmarks, whose errors are taken to be independent."""
    known = [lead for lead in leads if lead is not None]
    if len(known) < len(leads):
        return None
    margin = math.hypot(*(lead.margin for lead in known)) / len(known)
    return _lead(fmean(lead.size for lead in known), margin)


def _lead(size: float, margin: float) -> Lead:
    p = 2 * NormalDist().cdf(-Z * abs(size) / margin) if margin else float(not size)
    return Lead(size, margin, p)


def standings(leads: Mapping[int, Lead | None]) -> dict[int, Standing]:
    """Give each row that could be tested its standing, allowing for the number of tests."""
    known = {row: lead for row, lead in leads.items() if lead is not None}
    adjusted = holm([lead.p for lead in known.values()])
    return {
        row: "worse" if p < LEVEL and lead.size > 0 else "tied"
        for (row, lead), p in zip(known.items(), adjusted, strict=True)
    }
