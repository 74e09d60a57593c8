"""A run's scores, whether it has finished, stopped or is still going."""

from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from opencompass_fastvllm.results.run_scores import Datasets, marks_of
from opencompass_fastvllm.results.scores import Score, combine
from opencompass_fastvllm.storage.report import DatasetEntry, Report
from opencompass_fastvllm.storage.run_folder import RunFolder
from opencompass_fastvllm.storage.saved_config import KEEP_THINKING_KEY, saved_config
from opencompass_fastvllm.workflows.isolation import leaving_no_trace


def scores_so_far(path: Path, report: Report) -> list[Score]:
    if (run := RunFolder.of_report(path, report.model)) is None:
        return []
    config = saved_config(run, report.invocation)
    model, datasets = _work_of(config, report.model)
    marks = marks_of(run, report.model, report.datasets, datasets)
    begun = (name for name, entry in report.datasets.items() if name in datasets and entry.samples)
    unscored = [name for name in begun if not marks[name].repeats]
    if unscored and find_spec("opencompass"):
        from opencompass_fastvllm.workflows.partial_scores import with_whole_repeats

        with leaving_no_trace():
            for name in unscored:
                marks[name] = with_whole_repeats(
                    marks[name], run, report, model, datasets[name], KEEP_THINKING_KEY in config
                )
    for name in _of_other_weights(report):
        marks[name] = replace(marks[name], name=f"{name} (earlier weights)")
    return combine(marks.values())


def _work_of(config: Mapping[str, Any], abbr: str) -> tuple[Mapping[str, Any], Datasets]:
    found: Mapping[str, Any] = {}
    datasets: dict[str, Mapping[str, Any]] = {}
    for combination in config.get("model_dataset_combinations") or [config]:
        for model in (it for it in combination.get("models", ()) if it.get("abbr", abbr) == abbr):
            found = {**model, "abbr": abbr}
            datasets |= {it["abbr"]: it for it in combination.get("datasets", ()) if "abbr" in it}
    return found, datasets


def _of_other_weights(report: Report) -> set[str]:
    """A dataset may have left the config before the model changed."""

    def weights(entry: DatasetEntry) -> tuple[Any, Any]:
        return entry.settings.get("weights"), entry.settings.get("lora")

    known = {name: it for name, it in report.datasets.items() if it.settings}
    latest = {
        weights(it)
        for it in known.values()
        if report.tasks[it.task].invocation == report.invocation
    }
    other = ((name, it) for name, it in known.items() if latest and weights(it) not in latest)
    return {it.shard_of or name for name, it in other}
