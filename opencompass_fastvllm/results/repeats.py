"""What repeats tell beyond their mean: pass@k, the majority's score and the spread."""

import math
from statistics import fmean, stdev
from typing import NamedTuple

from opencompass_fastvllm.results.samples import DatasetResult, ScoredSample
from opencompass_fastvllm.results.votes import NoVote, majority_share


class RepeatScores(NamedTuple):
    """All out of 100."""

    name: str
    repeats: int
    pass_at: dict[int, float]  # by k: the powers of two, and all the repeats
    majority: float | None
    why_no_majority: str
    each_repeat: list[float]
    deviation: float


def repeats_by_question(sheet: DatasetResult) -> list[list[ScoredSample]]:
    """A question that a dataset holds twice counts twice in its score, and so it does here."""
    repeats = sheet.repeats
    if any(len(samples) % repeats for samples in sheet.questions.values()):
        return list(sheet.questions.values())
    return [
        samples[copy :: len(samples) // repeats]
        for samples in sheet.questions.values()
        for copy in range(len(samples) // repeats)
    ]


def pass_at(k: int, repeats: int, right: int) -> float:
    """The chance that k of the repeats, drawn without replacement, hold a right one."""
    return 1 - math.comb(repeats - right, k) / math.comb(repeats, k)


def repeat_scores(sheet: DatasetResult) -> RepeatScores | None:
    """None unless every question has the same number of marked repeats, and more than one."""
    questions, repeats = repeats_by_question(sheet), sheet.repeats
    if repeats < 2 or not sheet.is_marked or any(len(it) != repeats for it in questions):
        return None
    marks = [[bool(sample.correct) for sample in samples] for samples in questions]
    ks = sorted({*(2**power for power in range(repeats.bit_length())), repeats})
    each_repeat = [100 * fmean(repeat) for repeat in zip(*marks, strict=True)]
    try:
        majority, why_not = 100 * majority_share(questions, sheet.origin), ""
    except NoVote as reason:
        majority, why_not = None, str(reason)
    return RepeatScores(
        sheet.name,
        repeats,
        {k: 100 * fmean(pass_at(k, repeats, sum(own)) for own in marks) for k in ks},
        majority,
        why_not,
        each_repeat,
        stdev(each_repeat),
    )
