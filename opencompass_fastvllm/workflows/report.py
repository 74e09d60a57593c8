"""Finds runs and loads their models' results, whether they have finished, stopped or go on."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import UndefinedError

from opencompass_fastvllm.errors import FastVLLMError, StorageError
from opencompass_fastvllm.reporting.model_results import ModelResults
from opencompass_fastvllm.results.load_run import (
    SavedWork,
    is_a_datasets_folder,
    load_run,
    saved_work,
)
from opencompass_fastvllm.results.rows import Row
from opencompass_fastvllm.results.samples import DatasetResult
from opencompass_fastvllm.settings.datasets import judges_of
from opencompass_fastvllm.storage.report import FORMAT_VERSION, Report, read_report
from opencompass_fastvllm.storage.run_folder import REPORT, RunFolder, find_reports
from opencompass_fastvllm.workflows.isolation import leaving_no_trace

log = logging.getLogger(__name__)


class LoadedRuns(NamedTuple):
    models: list[ModelResults]  # those of each run that was named, and of each folder's newest
    rows: dict[str, Sequence[DatasetResult]]  # for the table, which has the older runs too
    older_runs: int


def load_runs(paths: Sequence[Path]) -> LoadedRuns:
    """Load what `paths` name. Each is a run, a folder of runs, or one report or its folder."""
    found = {path: _runs_in(path) for path in paths}
    if len(paths) > 1 and any(found.values()):
        # A shell's wildcard also matches what a dry run or a failed start has left.
        for path in paths:
            if path.is_dir() and not found[path] and not any(path.rglob(REPORT)):
                log.warning("%s is left out, since it holds no run.", path)
                found.pop(path, None)
    models: dict[Path, ModelResults] = {}
    wanted: set[Path] = set()
    older_runs = 0
    for path, runs in found.items():
        *older, newest = runs or [path]
        for run in older:
            try:
                models |= {model.path.resolve(): model for model in load_models(run)}
                older_runs += 1
            except FastVLLMError as error:
                log.warning("%s is left out: %s", run, error)
        own = {model.path.resolve(): model for model in load_models(newest)}
        models |= own
        wanted |= own.keys()
    shown = _with_distinct_names({file: models[file] for file in models if file in wanted})
    return LoadedRuns(shown, _rows(_with_distinct_names(models)), older_runs)


def load_models(path: Path) -> list[ModelResults]:
    """Load the models of one run, or of one report or its folder."""
    models = []
    with blaming_damage(path):
        for file, report in _reports_in(path).items():
            run, results = RunFolder.of_report(file, report.model), []
            if run and not is_a_datasets_folder(run, report.model):
                work = saved_work(run, report.model)
                results = load_run(run, report.model, scorer=partial(_score_so_far, work))
            models.append(ModelResults(report.model, file, report, results))
    return models


@contextmanager
def blaming_damage(*paths: Path) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, ZeroDivisionError, UndefinedError) as error:
        places = " or ".join(map(str, paths))
        raise StorageError(f"A report in {places} is damaged ({error!r}).") from error


def _runs_in(path: Path, depth: int = 2) -> list[Path]:
    """Return the path if it is a run, or else the runs below it, with the newest last."""
    if _report_files(RunFolder(path)) or _models_without_a_report(RunFolder(path)):
        return [path]
    folders = (folder for folder in sorted(path.glob("*")) if depth and folder.is_dir())
    runs = [run for folder in folders for run in _runs_in(folder, depth - 1)]
    return sorted(runs, key=lambda run: run.name)


def _report_files(run: RunFolder) -> list[Path]:
    return sorted(run.records.rglob(REPORT), key=lambda file: (len(file.parts), file))


def _models_without_a_report(run: RunFolder) -> list[str]:
    """Name the models that were killed before their first report, or have another model class."""
    begun = [name for name in run.configured_abbrs() if any(run.journals(name).glob("*.jsonl"))]
    scored = [name for name in run.predicted_models() if (run.results / name).is_dir()]
    scored = [name for name in scored if not run.journals(name).exists()]
    return [name for name in dict.fromkeys(begun + scored) if not run.report(name).exists()]


def _reports_in(path: Path) -> dict[Path, Report]:
    run = RunFolder(path)
    reports = {file: read_report(file) for file in _report_files(run)} | {
        run.report(model): Report(FORMAT_VERSION, model, "", 0, 0, 0, 0, [], {}, {}, {})
        for model in _models_without_a_report(run)
    }
    return reports or {file: read_report(file) for file in find_reports(path)}


def _with_distinct_names(models: Mapping[Path, ModelResults]) -> list[ModelResults]:
    """Add its run's folder to the name of a model that is in several runs."""
    runs = {
        file: run.path.resolve()
        for file, model in models.items()
        if (run := RunFolder.of_report(model.path, model.name))
    }
    uses, named = Counter(models[file].name for file in runs), dict(models)
    for file, folder in runs.items():
        if uses[name := models[file].name] > 1:
            folders = [runs[each] for each in runs if models[each].name == name]
            paths = [each.relative_to(os.path.commonpath(folders)).parts for each in folders]
            own = paths[folders.index(folder)]
            # The first part is the name that the user gave with -w, if that tells the runs apart.
            place = own[:1] if len({path[:1] for path in paths}) == len(paths) else own
            named[file] = replace(models[file], name=f"{name} ({'/'.join(place)})")
    return list(named.values())


def _rows(models: Sequence[ModelResults]) -> dict[str, Sequence[DatasetResult]]:
    """Give a model one row if its runs had the same weights, and no dataset is in two of them."""
    rows: dict[str, Sequence[DatasetResult]] = {}
    for model in models:
        abbr = model.report.model
        results = [each for other in models if other.report.model == abbr for each in other.results]
        files = [result.origin and result.origin.files for result in results]
        is_one_model = all(files) and all(each == files[0] for each in files)
        if model.results and is_one_model and len({each.name for each in results}) == len(results):
            rows[abbr] = results
        elif model.results:
            rows[model.name] = model.results
    return rows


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
