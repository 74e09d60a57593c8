"""What repeats tell beyond their mean: pass@k, the majority vote and the spread."""

import math
from statistics import fmean, stdev
from typing import NamedTuple

from opencompass_fastvllm.results.samples import DatasetResult
from opencompass_fastvllm.results.votes import NoVote, majority_share


class RepeatScores(NamedTuple):
    """pass@k, majority vote and spread, in percent."""

    name: str
    repeats: int
    pass_at: dict[int, float]  # for k of each power of two, and of all the repeats
    majority: float | None
    why_no_majority: str
    each_repeat: list[float]
    deviation: float


def pass_at(k: int, repeats: int, right: int) -> float:
    """Return the chance that k of the repeats, drawn without replacement, hold a right one."""
    return 1 - math.comb(repeats - right, k) / math.comb(repeats, k)


def repeat_scores(result: DatasetResult) -> RepeatScores | None:
    """Compute the figures, if all questions have the same number of graded repeats, over one."""
    questions, repeats = list(result.graded.questions.values()), result.graded.repeats
    if repeats < 2 or any(len(samples) != repeats for samples in questions):
        return None
    if not result.is_right_or_wrong:
        return None
    grades = [[bool(sample.correct) for sample in samples] for samples in questions]
    ks = sorted({*(2**power for power in range(repeats.bit_length())), repeats})
    each_repeat = [100 * fmean(repeat) for repeat in zip(*grades, strict=True)]
    try:
        majority, why_not = 100 * majority_share(questions, result.origin), ""
    except NoVote as reason:
        majority, why_not = None, str(reason)
    return RepeatScores(
        result.name,
        repeats,
        {k: 100 * fmean(pass_at(k, repeats, sum(own)) for own in grades) for k in ks},
        majority,
        why_not,
        each_repeat,
        stdev(each_repeat),
    )
