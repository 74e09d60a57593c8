"""Finds a run's models and loads their results, whether it has finished, stopped or goes on."""

from collections.abc import Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from opencompass_fastvllm.reporting.model_results import ModelResults
from opencompass_fastvllm.results.load_run import (
    SavedWork,
    is_a_datasets_folder,
    load_run,
    saved_work,
)
from opencompass_fastvllm.results.rows import Row
from opencompass_fastvllm.settings.datasets import judges_of
from opencompass_fastvllm.storage.report import FORMAT_VERSION, Report, read_report
from opencompass_fastvllm.storage.run_folder import REPORT, RunFolder, find_reports
from opencompass_fastvllm.workflows.isolation import leaving_no_trace


def load_models(path: Path) -> list[ModelResults]:
    """Load a run's models. `path` is a run, a folder of runs, or one report or its folder."""
    models = []
    for file, report in _reports_in(path).items():
        run, results = RunFolder.of_report(file, report.model), []
        if run and not is_a_datasets_folder(run, report.model):
            work = saved_work(run, report.model)
            results = load_run(run, report.model, scorer=partial(_score_so_far, work))
        models.append(ModelResults(file, report, results))
    return models


def _reports_in(path: Path) -> dict[Path, Report]:
    """Read the reports. A model that was killed before its first one gets an empty report."""
    for folder in (path, *sorted(path.glob("*"), reverse=True)):
        run = RunFolder(folder)
        begun = [name for name in run.configured_abbrs() if any(run.journals(name).glob("*.jsonl"))]
        models = [name for name in dict.fromkeys(begun) if not run.report(name).exists()]
        files = sorted(run.records.rglob(REPORT), key=lambda file: (len(file.parts), file))
        if models or files:
            return {file: read_report(file) for file in files} | {
                run.report(model): Report(FORMAT_VERSION, model, "", 0, 0, 0, 0, [], {}, {}, {})
                for model in models
            }
    return {file: read_report(file) for file in find_reports(path)}


def _score_so_far(
    work: SavedWork, name: str, rows: Sequence[Row], repeats: int
) -> Mapping[str, Any]:
    dataset = work.datasets.get(name)
    # A judge would cost GPU time or money, which a report must not spend.
    if not dataset or judges_of(dataset) or not find_spec("opencompass"):
        return {}
    from opencompass_fastvllm.workflows.partial_scores import score_rows

    with leaving_no_trace():
        return score_rows(work, name, rows, repeats)
