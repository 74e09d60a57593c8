"""All that `fastvllm report` says about one model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from opencompass_fastvllm.results.repeats import RepeatScores, repeat_scores
from opencompass_fastvllm.results.run_sheets import ReportedSheet, reported_sheets
from opencompass_fastvllm.results.scores import Score
from opencompass_fastvllm.storage.report import Report
from opencompass_fastvllm.storage.run_folder import RunFolder


@dataclass(frozen=True)
class ModelResults:
    path: Path  # of the report
    report: Report
    scores: Sequence[Score]

    @cached_property
    def sheets(self) -> list[ReportedSheet]:
        run = RunFolder.of_report(self.path, self.report.model)
        return reported_sheets(run, self.report) if run else []

    @cached_property
    def repeats(self) -> list[RepeatScores]:
        return list(filter(None, (repeat_scores(it.sheet) for it in self.sheets if it.whole)))
