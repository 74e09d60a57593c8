"""Scores with their 95% intervals, as pure functions of results."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opencompass_fastvllm.results import intervals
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

    @property
    def partial(self) -> bool:
        return self.repeats < self.planned_repeats

    def rounded(self) -> "Score":
        """Round to the two decimals that JSON, CSV and `evaluate()` give."""
        score, low, high = (
            value and round(value, 2) for value in (self.score, self.low, self.high)
        )
        return self._replace(score=score, low=low, high=high)


def scores_of(results: Sequence[DatasetResult]) -> list[Score]:
    """Score each result, and then each benchmark whose subjects all have a score."""
    scores = list(map(score_of, results))
    return [*scores, *_overall_scores(scores)]


def score_of(result: DatasetResult) -> Score:
    parts, datasets = result.evaluator_scores, list(result.datasets)
    repeats = sum(part.repeats for part in parts)
    planned = max(repeats, result.planned_repeats)
    if not parts:
        return Score(result.name, datasets, "", None, None, None, 0, 0, planned, None, None, None)
    first, value = parts[0], sum(part.value * part.repeats for part in parts) / repeats
    low = high = None
    if (
        sum(sample.correct is not None for sample in result.samples)
        >= first.questions * repeats
        > 0
    ):
        low, high = _in_percent(intervals.over_questions(list(result.means.values()), repeats))
    elif first.is_percentage and first.questions:  # with no grade for each sample, it is widest
        low, high = _in_percent(intervals.wilson(value / 100, first.questions))
    return Score(
        *(result.name, datasets, first.metric, value, low, high, first.questions),
        *(repeats, planned, *_counts(parts)),
        unboxed=sum(part.unboxed for part in parts),
        judges_cut=sum(part.judges_cut for part in parts),
    )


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
    low, high = _in_percent(intervals.wilson(min(1, value / 100), trials))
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
