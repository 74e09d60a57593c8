"""The checks behind `--fail-under` and `--fail-if-worse`. A missing score passes neither."""

import math
from collections.abc import Iterator, Mapping, Sequence

from opencompass_fastvllm.errors import GateFailed
from opencompass_fastvllm.results.benchmark_scores import benchmark_scores
from opencompass_fastvllm.results.compare import Comparison
from opencompass_fastvllm.results.samples import DatasetResult
from opencompass_fastvllm.results.subjects import whole_benchmarks


def require_at_least(least: float, models: Mapping[str, Sequence[DatasetResult]]) -> None:
    """Raise unless each model has a complete score of `least` or more on each benchmark."""
    problems = [
        f"{model} {problem}."
        for model, results in models.items()
        for problem in _shortfalls(least, results)
    ]
    if problems or not models:
        raise GateFailed("\n".join([f"Not every score is {least:g} or more.", *problems]))


def _shortfalls(least: float, results: Sequence[DatasetResult]) -> Iterator[str]:
    if not results:
        yield "has no score"
    for score, _ in benchmark_scores(results):
        if score.score is None or math.isnan(score.score):
            yield f"has no score on {score.name}"
        elif score.partial or score.ungraded:
            yield f"has only a partial score on {score.name}"
        elif score.score < least and not math.isclose(score.score, least):
            yield f"scored {score.score:g} on {score.name}"


def require_no_loss(points: float, found: Sequence[Comparison], unchecked: Sequence[str]) -> None:
    """Raise if a whole interval lies below `-points`, or if a dataset could not be checked."""
    # Among dozens of subjects, some would fail by chance. Their overall row stands for them.
    subjects = {
        place for _, places in whole_benchmarks([row.name for row in found]) for place in places
    }
    problems = [
        f"On {row.name}, B is worse by at least {-row.high:.3g}."
        for place, row in enumerate(found)
        if place not in subjects and row.high < -points
    ]
    problems += [
        f"B lacks {row.only_in_a} of A's questions in {row.name}." for row in found if row.only_in_a
    ]
    problems += [f"{name} has no complete score to compare." for name in unchecked]
    if problems:
        raise GateFailed("\n".join([f"B fails --fail-if-worse {points:g}.", *problems]))
