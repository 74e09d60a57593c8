"""All that `fastvllm report` shows about one model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from opencompass_fastvllm.results.repeats import RepeatScores, repeat_scores
from opencompass_fastvllm.results.samples import DatasetResult
from opencompass_fastvllm.results.scores import Score, scores_of
from opencompass_fastvllm.storage.report import Report


@dataclass(frozen=True)
class ModelResults:
    name: str  # the abbr, with the run's folder if the model is in several runs
    path: Path  # of report.json, which a run that was killed early does not have
    report: Report
    results: Sequence[DatasetResult]

    @cached_property
    def scores(self) -> list[Score]:
        return scores_of(self.results)

    @cached_property
    def repeats(self) -> list[RepeatScores]:
        return list(filter(None, map(repeat_scores, self.results)))
