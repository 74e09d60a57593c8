"""Reads how far a run has come, and whether it is alive, from its folder alone."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec
import psutil

from opencompass_fastvllm.errors import StorageError
from opencompass_fastvllm.progress.heartbeat import pid_namespace
from opencompass_fastvllm.storage.heartbeats import (
    DatasetProgress,
    Ending,
    Heartbeat,
    LoggedWarning,
    read_heartbeats,
)
from opencompass_fastvllm.storage.report import read_report
from opencompass_fastvllm.storage.run_folder import REPORT, RunFolder
from opencompass_fastvllm.storage.saved_config import saved_config

# Many heartbeats, to allow for a slow network file system and for clocks that differ.
SILENT_SECONDS = 90.0
State = Literal["running", "dead", "unknown"] | Ending


class ModelStatus(msgspec.Struct):
    model: str
    datasets: dict[str, DatasetProgress] = {}
    generating: bool = False
    tokens_per_second: float | None = None
    seconds_left: float | None = None
    seconds_left_is_upper_bound: bool = False


class RunStatus(msgspec.Struct):
    run: str
    state: State
    alive: bool
    hosts: list[str]
    seconds_since_heartbeat: float | None
    models: list[ModelStatus]
    models_not_begun: list[str]
    last_warning: LoggedWarning | None


def find_run(path: Path) -> RunFolder:
    """Return this run, or the run that was written last in up to two levels of folders below."""
    for depth in ("", "*/", "*/*/"):
        runs = map(RunFolder, sorted(path.glob(depth)) if depth else [path])
        written = {
            run: max(times)
            for run in runs
            if (times := [folder.stat().st_mtime for folder in _own_folders(run)])
        }
        if written:
            return max(written, key=written.__getitem__)
    raise StorageError(
        f"{path} holds no run. Give a run's folder, as in `fastvllm status "
        "outputs/eval/20260101_120000`. A command makes its folder once its checks have passed."
    )


def _own_folders(run: RunFolder) -> list[Path]:
    # Unlike `Path.is_dir`, this does not raise in another user's private folder.
    return [folder for folder in (run.heartbeats, run.records) if os.path.isdir(folder)]  # noqa: PTH112


def read_status(run: RunFolder) -> RunStatus:
    now, every = time.time(), read_heartbeats(run)
    alive = [heartbeat for heartbeat in every if _is_alive(heartbeat, now)]
    # Those of earlier commands say nothing about this one.
    latest = [each for each in every if each in alive or each.invocation == every[-1].invocation]
    models = _models(run, latest, alive)
    warnings = [heartbeat.warning for heartbeat in latest if heartbeat.warning]
    written = max((heartbeat.written for heartbeat in latest), default=None)
    return RunStatus(
        run=str(run.path),
        state="running" if alive else _ending(latest),
        alive=bool(alive),
        hosts=sorted({heartbeat.host for heartbeat in alive or latest}),
        seconds_since_heartbeat=written and round(max(0, now - written), 1),
        models=list(models.values()),
        models_not_begun=[name for name in _configured_models(run) if name not in models],
        last_warning=max(warnings, key=lambda warning: warning.time, default=None),
    )


def _is_alive(heartbeat: Heartbeat, now: float) -> bool:
    if heartbeat.ending or now - heartbeat.written > SILENT_SECONDS:
        return False
    # On its own machine, a killed process can be told at once.
    is_here = heartbeat.pid_namespace and heartbeat.pid_namespace == pid_namespace()
    return not is_here or psutil.pid_exists(heartbeat.pid)


def _ending(heartbeats: Sequence[Heartbeat]) -> State:
    """Return how the command ended. Plain `opencompass` has only its tasks to say that."""
    commands = [heartbeat for heartbeat in heartbeats if not heartbeat.generation]
    endings = {heartbeat.ending or "dead" for heartbeat in commands[-1:] or heartbeats}
    worst_first: tuple[State, ...] = ("dead", "failed", "stopped", "finished")
    return next((state for state in worst_first if state in endings), "unknown")


def _models(
    run: RunFolder, latest: Sequence[Heartbeat], alive: Sequence[Heartbeat]
) -> dict[str, ModelStatus]:
    """Start from the reports, which have earlier commands' datasets, and add what is newer."""
    models = {}
    for file in sorted(run.records.rglob(REPORT)):
        name, entries = file.parent.relative_to(run.records).as_posix(), read_report(file).datasets
        models[name] = ModelStatus(name, {key: DatasetProgress.of(entries[key]) for key in entries})
    for heartbeat in latest:
        if generation := heartbeat.generation:
            model = models.setdefault(generation.model, ModelStatus(generation.model))
            model.datasets |= generation.datasets
            for dataset in generation.datasets.values():
                if dataset.state == "running" and heartbeat not in alive:  # other shards may go on
                    dataset.state = "stopped"
    for model in models.values():
        tasks = [each.generation for each in alive if each.generation]
        tasks = [task for task in tasks if task.model == model.model]
        for dataset in model.datasets.values():
            if dataset.state == "running" and not tasks:
                dataset.state = "stopped" if latest else "unknown"
        model.generating = bool(tasks)
        if paces := [task.pace for task in tasks if task.pace]:
            model.tokens_per_second = round(sum(pace.tokens_per_second for pace in paces), 1)
            times = [pace.seconds_left for pace in paces if pace.seconds_left is not None]
            model.seconds_left = round(max(times)) if len(times) == len(tasks) else None
            model.seconds_left_is_upper_bound = any(pace.is_upper_bound for pace in paces)
    return models


def _configured_models(run: RunFolder) -> list[str]:
    """Return the latest command's models that have no predictions."""
    configs = (saved_config(run, invocation) for invocation in run.invocations()[-1:])
    names = (model.get("abbr") for config in configs for model in config.get("models", ()))
    return [name for name in names if name and not (run.predictions / name).exists()]
