"""Finds the earlier run that `-r` means."""

import math
from collections.abc import Collection, Set
from difflib import get_close_matches
from pathlib import Path

from opencompass_fastvllm.storage.run_folder import RunFolder
from opencompass_fastvllm.storage.saved_config import read_saved_config

LIMIT_KEY = "fastvllm_limit"


def newest_with_work(
    work_dir: Path, models: Collection[str], datasets: Set[str], limit: int | None
) -> str | None:
    """Return the name of the run that a bare `-r` resumes. Other configs may share the folder.

    A run of these models comes first, then one of these datasets, and then one with this limit
    before a smaller one that can grow.
    """
    folders = (RunFolder(path) for path in work_dir.glob("*") if path.is_dir())
    runs, size = sorted(folders, key=_begun, reverse=True), limit or math.inf
    sizes = {run: max((old or math.inf for old in _limits(run)), default=size) for run in runs}
    same = [run for run in runs if sizes[run] == size]
    smaller = [run for run in runs if sizes[run] < size]
    alike_first = sorted(
        same + smaller, key=lambda run: datasets.isdisjoint(run.configured_abbrs())
    )
    for wanted, candidates in ((models, alike_first), ([""], same)):
        for run in candidates:
            if any(_holds_work(run, model) for model in wanted):
                return run.path.name
    return None


def nearest(work_dir: Path, name: str) -> str | None:
    names = [path.name for path in work_dir.glob("*") if path.is_dir()]
    return next(iter(get_close_matches(name, names, n=1, cutoff=0)), None)


def other_limit(run: RunFolder, limit: int | None) -> str:
    """Return a --limit other than this one that the run was made with, in words, or else ""."""
    others = (f"--limit {old}" if old else "no --limit" for old in _limits(run) - {limit})
    return next(others, "")


def _limits(run: RunFolder) -> set[int | None]:
    return {read_saved_config(file).get(LIMIT_KEY) for file in run.configs()}


def _begun(run: RunFolder) -> str:
    """Return when the run began. It may have any name, but its configs are named by time."""
    return min((file.name for file in run.configs()), default=run.path.name)


def _holds_work(run: RunFolder, model: str) -> bool:
    if any((run.predictions / model).rglob("*.json*")):
        return True
    for journal in run.journals(model).rglob("*.jsonl"):
        with journal.open("rb") as lines:
            if any(line.startswith(b'{"key"') for line in lines):
                return True
    return False
