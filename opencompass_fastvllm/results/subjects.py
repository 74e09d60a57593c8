"""Benchmarks that OpenCompass runs as one dataset for each subject."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple


class SubjectBenchmark(NamedTuple):
    name: str
    prefix: str  # of its datasets' abbrs
    subjects: int
    # MMLU-Pro's authors count each question once. The rest are reported, as in OpenCompass's own
    # summary groups, as the mean of their subjects' scores.
    counts_questions: bool = False

    def weights(self, questions: Sequence[int]) -> list[float]:
        """Give each subject's share of the overall score, from how many questions each has."""
        if self.counts_questions:
            return [count / sum(questions) for count in questions]
        return [1 / len(questions)] * len(questions)


BENCHMARKS = (
    SubjectBenchmark("mmlu-pro", "mmlu_pro_", 14, counts_questions=True),
    SubjectBenchmark("ceval-test", "ceval-test-", 52),
    SubjectBenchmark("ceval", "ceval-", 52),
    SubjectBenchmark("cmmlu", "cmmlu-", 67),
    SubjectBenchmark("mmlu", "lukaemon_mmlu_", 57),
    SubjectBenchmark("bbh", "bbh-", 27),
)


def whole_benchmarks(names: Sequence[str]) -> Iterator[tuple[SubjectBenchmark, list[int]]]:
    """Yield each benchmark that has all its subjects among these names, with their places."""
    places = defaultdict(list)
    for place, name in enumerate(names):
        folder, slash, abbr = name.rpartition("/")
        matching = (benchmark for benchmark in BENCHMARKS if abbr.startswith(benchmark.prefix))
        if benchmark := next(matching, None):
            places[benchmark._replace(name=folder + slash + benchmark.name)].append(place)
    return ((benchmark, own) for benchmark, own in places.items() if len(own) == benchmark.subjects)
