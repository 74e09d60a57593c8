"""A model's score on each benchmark, which is what a table of models shows and a gate checks."""

from collections.abc import Sequence
from typing import NamedTuple

from opencompass_fastvllm.results.samples import DatasetResult
from opencompass_fastvllm.results.scores import Score, score_of, scores_of
from opencompass_fastvllm.results.subjects import whole_benchmarks


class BenchmarkScore(NamedTuple):
    score: Score
    parts: Sequence[DatasetResult]  # one result, or one for each subject in the order of names

    @property
    def questions(self) -> frozenset[str]:
        return frozenset(question for part in self.parts for question in part.questions)

    @property
    def is_percentage(self) -> bool:
        """Whether it is a share of right answers, and not a reward or a metric such as BLEU."""
        return all(
            not part.has_rewards and all(each.is_percentage for each in part.evaluator_scores)
            for part in self.parts
        )


def benchmark_scores(results: Sequence[DatasetResult]) -> list[BenchmarkScore]:
    """Score each result, with one overall score in the place of a benchmark's subjects."""
    found = {place: BenchmarkScore(score_of(each), [each]) for place, each in enumerate(results)}
    for benchmark, places in whole_benchmarks([result.name for result in results]):
        subjects = sorted((results[place] for place in places), key=lambda result: result.name)
        overall = scores_of(subjects)[-1]
        if overall.name != benchmark.name:  # a subject has no score yet
            overall = score_of(DatasetResult(benchmark.name, [], None))
        for place in places:
            del found[place]
        found[places[0]] = BenchmarkScore(overall, subjects)
    return [found[place] for place in sorted(found)]
