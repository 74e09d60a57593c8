"""The one model of a result. Every score, table and page is computed from a `DatasetResult`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from opencompass_fastvllm.storage.origins import Origin


@dataclass(frozen=True)
class ScoredSample:
    """One output, with its prompt and its grade. A field that the run did not record is None."""

    dataset: str
    row: int
    question: str  # a digest of the prompt and the gold, which the question's repeats share
    repeat: int
    prompt: str
    images: tuple[str, ...]
    output: str
    answer_start: int | None  # None if the thinking never ended
    extracted: str | None
    gold: str | None
    correct: bool | None
    finish_reason: str | None
    output_tokens: int | None
    looped: bool = False
    # The columns of the user's file that are neither prompt nor gold, such as an id.
    columns: Mapping[str, Any] = field(default_factory=dict, hash=False)
    # A scorer's number. `correct` is then None, unless all of the dataset's are 0 or 1.
    reward: float | None = None
    verdict: str | None = None  # the judge's reply, without its thinking
    grading_error: str | None = None  # why the judge or the scorer gave it no grade

    @property
    def value(self) -> float | None:
        """What the sample counts as in the score. None if it has not been scored."""
        if self.reward is not None:
            return self.reward
        return False if self.grading_error else self.correct

    @property
    def answer(self) -> str:
        """The output without its thinking."""
        return "" if self.answer_start is None else self.output[self.answer_start :]


class EvaluatorScore(NamedTuple):
    """The main figure that an evaluator gave one dataset. A count that is not known is None."""

    metric: str
    value: float
    questions: int
    repeats: int
    is_percentage: bool = True
    cut: int | None = None
    looping: int | None = None
    unextracted: int | None = None
    unboxed: int = 0
    judges_cut: int = 0
    scoring_version: int | None = None
    ungraded: int = 0


@dataclass(frozen=True)
class DatasetResult:
    """The samples and scores of one dataset, or of several that are repeats of one another."""

    name: str
    samples: Sequence[ScoredSample]
    origin: Origin | None
    datasets: tuple[str, ...] = ()
    evaluator_scores: tuple[EvaluatorScore, ...] = ()  # one for each dataset that has been scored
    planned_repeats: int = 1
    # These datasets have only the samples that finished first, which tend to be the short ones.
    unfinished: frozenset[str] = frozenset()
    # The total over the finished datasets, if the report gives it and each sample is one output.
    prompt_tokens: int | None = None
    group_by: tuple[str, ...] = ()  # the columns whose values each get a score
    predictions: Mapping[str, Sequence[Path]] = field(default_factory=dict)  # files, by dataset
    has_other_rewards: bool = False  # of a group: the whole has rewards besides 0 and 1

    @cached_property
    def questions(self) -> dict[str, list[ScoredSample]]:
        found = defaultdict(list)
        for sample in self.samples:
            found[sample.question].append(sample)
        return dict(found)

    @cached_property
    def is_graded(self) -> bool:
        return bool(self.samples) and all(sample.value is not None for sample in self.samples)

    @cached_property
    def has_rewards(self) -> bool:
        return any(sample.reward is not None for sample in self.samples)

    @cached_property
    def is_right_or_wrong(self) -> bool:
        """Whether each grade is 0 or 1, as pass@k and Wilson's interval need."""
        if self.has_other_rewards:
            return False
        return not self.has_rewards or all(each.reward in (0, 1, None) for each in self.samples)

    @property
    def scale(self) -> int:
        """What a mean is multiplied by. An accuracy is in percent, and a reward as it is."""
        return 1 if self.has_rewards else 100

    @cached_property
    def graded(self) -> "DatasetResult":
        """The graded samples of the finished datasets, which alone are safe to average."""
        if self.is_graded and not self.unfinished:
            return self
        kept = [
            sample
            for sample in self.samples
            if sample.value is not None and sample.dataset not in self.unfinished
        ]
        return replace(self, samples=kept, unfinished=frozenset(), prompt_tokens=None)

    @cached_property
    def means(self) -> dict[str, float]:
        """The share of right answers, or the mean reward, of each question that was scored."""
        grades = defaultdict(list)
        for sample in self.samples:
            if (value := sample.value) is not None:
                grades[sample.question].append(value)
        return {question: sum(own) / len(own) for question, own in grades.items()}

    @cached_property
    def repeats(self) -> int:
        return min(map(len, self.questions.values()), default=0)

    @property
    def accuracy(self) -> float:
        """The mean over the graded questions, in percent or in the rewards' unit."""
        return self.scale * fmean(self.means.values())
