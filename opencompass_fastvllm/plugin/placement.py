"""Reads from the calling task what OpenCompass does not tell a model or an inferencer."""

import inspect
import re
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from opencompass.tasks.base import BaseTask
from opencompass.utils import model_abbr_from_cfg

from opencompass_fastvllm.inference.chat_model import Expected
from opencompass_fastvllm.plugin import support
from opencompass_fastvllm.settings.model import ModelSettings
from opencompass_fastvllm.storage.run_folder import Placement, RunFolder

LAST_RANGE = re.compile(r"\[(\d+): ?(\d+)\]$")


class Situation(NamedTuple):
    placement: Placement
    # The configs of the model and the dataset, unless this is a judge or there is no task.
    configs: tuple[Any, Any] | None = None


def expected_work() -> Expected | None:
    task = calling_task()
    if task is None or task.output_subdir != "predictions":  # a judge runs none of its datasets
        return None
    datasets = [dataset for datasets in task.dataset_cfgs for dataset in datasets]
    support.check_datasets(datasets)
    model = getattr(task, "model_cfg", task.model_cfgs[0])
    return Expected(ModelSettings.parse(model), datasets, support.any_scores(datasets))


def run_begun() -> datetime | None:
    task = calling_task()
    return RunFolder(Path(task.work_dir)).begun() if task else None


def situation_of(predictions: Path) -> Situation:
    predictions, task = predictions.absolute(), calling_task()
    out_dir, name = predictions.parent, predictions.stem
    run = RunFolder(Path(task.work_dir).absolute() if task else out_dir.parent.parent)
    home = next((up for up in (run.predictions, run.results) if up in out_dir.parents), None)
    if home is None:
        return Situation(Placement(predictions, None, out_dir.name, name))

    abbr, model = out_dir.relative_to(home).as_posix(), getattr(task, "model_cfg", None)
    # Either abbr may hold a slash, and only the task knows where the model's ends.
    if model and abbr.startswith(f"{(known := model_abbr_from_cfg(model))}/"):
        abbr, name = known, f"{abbr.removeprefix(f'{known}/')}/{name}"
    if home == run.results or not (model and hasattr(task, "dataset_cfg")):
        return Situation(Placement(predictions, run, abbr, name, is_judge=home == run.results))
    test_range = task.dataset_cfg.get("reader_cfg", {}).get("test_range")
    dataset, first_row = unshard(name, test_range, run)
    if first_row is not None and _has_shards_as_datasets(run, abbr, dataset):
        dataset, first_row = name, None
    placement = Placement(predictions, run, abbr, dataset, first_row, model.get("max_out_len"))
    return Situation(placement, (model, task.dataset_cfg))


def unshard(name: str, test_range: object, run: RunFolder) -> tuple[str, int | None]:
    """Return a shard's dataset and first row, or else the name and None.

    Shard k of `data` is named `data_k`, and its range ends in `[k * step:(k + 1) * step]`.
    """
    dataset, _, part = name.rpartition("_")
    bounds = LAST_RANGE.search(str(test_range))
    if not (bounds and part.isdecimal()):
        return name, None
    start, end = int(bounds[1]), int(bounds[2])
    if start != int(part) * (end - start):
        return name, None
    # A user's own `aime_0` with `[0:30]` looks the same, but is named in the run's config.
    return (name, None) if name in run.configured_abbrs() else (dataset, start)


def _has_shards_as_datasets(run: RunFolder, model: str, dataset: str) -> bool:
    """Return whether each shard is journalled as a dataset, as the first release did by size."""
    folder, shard = run.journals(model), re.compile(rf"{re.escape(dataset)}_\d+")
    names = (
        file.relative_to(folder).with_suffix("").as_posix() for file in folder.rglob("*.jsonl")
    )
    return any(name not in run.configured_abbrs() for name in filter(shard.fullmatch, names))


def calling_task() -> Any:
    """Return the task further up this thread's stack.

    It cannot be hooked: it is running, often as `__main__`, before this package is imported.
    """
    frame = inspect.currentframe()
    while frame:
        if frame.f_code.co_varnames[:1] == ("self",):
            owner = frame.f_locals.get("self")
            if isinstance(owner, BaseTask):
                return owner
        frame = frame.f_back
    return None
