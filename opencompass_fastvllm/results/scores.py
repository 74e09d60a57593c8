"""Scores with their 95% intervals, as pure functions of results."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opencompass_fastvllm.results import intervals
from opencompass_fastvllm.results.groups import groups_of
from opencompass_fastvllm.results.results_file import REWARD
from opencompass_fastvllm.results.samples import DatasetResult, EvaluatorScore
from opencompass_fastvllm.results.subjects import SubjectBenchmark, whole_benchmarks


class Score(NamedTuple):
    """One row of a table of scores. Nothing in it is rounded until it is shown."""

    name: str
    datasets: list[str]
    metric: str
    score: float | None  # None until one whole repeat has been scored
    low: float | None
    high: float | None
    questions: int
    repeats: int
    planned_repeats: int
    cut: int | None
    looping: int | None
    unextracted: int | None
    unboxed: int = 0
    judges_cut: int = 0
    group: tuple[str, str] | None = None  # a column and its value, if this is part of a dataset
    # The samples with no verdict, or on which the scorer failed: how many, which, and why.
    ungraded: int = 0
    ungraded_rows: Sequence[int] = ()
    grading_errors: Sequence[str] = ()
    model: str | None = None  # set where one list has the scores of several models

    @property
    def partial(self) -> bool:
        return self.repeats < self.planned_repeats

    def rounded(self) -> "Score":
        """Round as JSON, CSV and `evaluate()` do: to two decimals, or a reward to six."""
        digits = 6 if self.metric == REWARD else 2
        score, low, high = (
            value and round(value, digits) for value in (self.score, self.low, self.high)
        )
        return self._replace(score=score, low=low, high=high)


def scores_of(results: Sequence[DatasetResult]) -> list[Score]:
    """Score each result and its groups, and then each benchmark whose subjects all have a score."""
    scores = list(map(score_of, results))
    rows = []
    for result, whole in zip(results, scores, strict=True):
        rows.append(whole)  # which alone names the rows that have no grade
        for group, part in groups_of(result):
            rows.append(score_of(part)._replace(group=group, ungraded_rows=(), grading_errors=()))
    return [*rows, *_overall_scores(scores)]


def score_of(result: DatasetResult) -> Score:
    parts, datasets = result.evaluator_scores, list(result.datasets)
    repeats = sum(part.repeats for part in parts)
    planned = max(repeats, result.planned_repeats)
    if not parts:
        return Score(result.name, datasets, "", None, None, None, 0, 0, planned, None, None, None)
    first, value = parts[0], sum(part.value * part.repeats for part in parts) / repeats
    low = high = None
    if sum(sample.value is not None for sample in result.samples) >= first.questions * repeats > 0:
        low, high = _interval(result, repeats)
    elif first.is_percentage and first.questions:  # with no grade for each sample, it is widest
        low, high = _in_percent(intervals.wilson(value / 100, first.questions))
    ungraded = sum(part.ungraded for part in parts)
    failed = [sample for sample in result.samples if sample.grading_error] if ungraded else []
    return Score(
        *(result.name, datasets, first.metric, value, low, high, first.questions),
        *(repeats, planned, *_counts(parts)),
        unboxed=sum(part.unboxed for part in parts),
        judges_cut=sum(part.judges_cut for part in parts),
        ungraded=len(failed) or ungraded,
        ungraded_rows=sorted({sample.row for sample in failed}),
        grading_errors=list(dict.fromkeys(str(sample.grading_error) for sample in failed)),
    )


def _interval(result: DatasetResult, repeats: int) -> tuple[float | None, float | None]:
    means = list(result.means.values())
    if result.is_right_or_wrong:
        low, high = intervals.over_questions(means, repeats)
        return result.scale * low, result.scale * high
    return intervals.of_rewards(means) if len(means) > 1 else (None, None)


def _overall_scores(scores: Sequence[Score]) -> Iterator[Score]:
    for benchmark, places in whole_benchmarks([score.name for score in scores]):
        subjects = [scores[place] for place in places]
        if all(subject.repeats and subject.questions for subject in subjects):
            yield _overall(benchmark, subjects)


def _overall(benchmark: SubjectBenchmark, subjects: Sequence[Score]) -> Score:
    questions = [subject.questions for subject in subjects]
    weighted = list(zip(benchmark.weights(questions), subjects, strict=True))
    value = sum(weight * (subject.score or 0) for weight, subject in weighted)
    # Questions of unequal weight are worth fewer independent trials.
    trials = 1 / sum(weight**2 / subject.questions for weight, subject in weighted)
    low: float | None
    high: float | None
    if all(subject.metric != REWARD for subject in subjects):
        low, high = _in_percent(intervals.wilson(min(1, value / 100), trials))
    elif any(subject.low is None for subject in subjects):
        low = high = None
    else:  # the subjects' errors are independent
        reach = math.hypot(*(w * ((s.high or 0) - (s.low or 0)) / 2 for w, s in weighted))
        low, high = value - reach, value + reach
    datasets = [dataset for subject in subjects for dataset in subject.datasets]
    metrics = {subject.metric for subject in subjects}
    least = min(subjects, key=lambda subject: (not subject.partial, subject.repeats))
    return Score(
        benchmark.name,
        datasets,
        "score" if len(metrics) > 1 else least.metric,
        value,
        low,
        high,
        sum(questions),
        least.repeats,
        least.planned_repeats,
        *_counts(subjects),
        ungraded=sum(subject.ungraded for subject in subjects),
    )


def _counts(parts: Sequence[Score | EvaluatorScore]) -> tuple[int | None, int | None, int | None]:
    def total(counts: list[int | None]) -> int | None:
        return None if None in counts else sum(filter(None, counts))

    return (
        total([part.cut for part in parts]),
        total([part.looping for part in parts]),
        total([part.unextracted for part in parts]),
    )


def _in_percent(interval: tuple[float, float]) -> tuple[float, float]:
    return 100 * interval[0], 100 * interval[1]
