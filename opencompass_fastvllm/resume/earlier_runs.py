"""Which earlier run `-r` means."""

import math
import re
from collections.abc import Collection, Iterable, Set
from difflib import get_close_matches
from pathlib import Path

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.storage.origins import read_origin
from opencompass_fastvllm.storage.run_folder import DatasetFiles, RunFolder

LIMIT_KEY = "fastvllm_limit"


def newest_with_work(
    work_dir: Path, models: Collection[str], datasets: Set[str], limit: int | None
) -> str | None:
    """Trials and other configs may share the folder.

    A run of these models comes first, then one of these datasets, and then one with this limit
    before a smaller one that can grow.
    """
    folders = (RunFolder(path) for path in work_dir.glob("*") if path.is_dir())
    runs, size = sorted(folders, key=_begun, reverse=True), limit or math.inf
    sizes = {run: max((it or math.inf for it in _limits(run)), default=size) for run in runs}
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


def refuse_another_limit(run: RunFolder, limit: int | None, files: Iterable[DatasetFiles]) -> None:
    """For predictions with no record of their rows: other models' and stock's."""
    for dataset in files:
        parts = dataset.prediction_parts()
        origin = read_origin(parts[0]) if parts else None
        if parts and not (origin and origin.files):
            for before in _limits(run) - {limit}:
                made = f"--limit {before}" if before else "no --limit"
                raise ConfigError(
                    f"{run.path} was made with {made}, and {parts[0]} cannot "
                    "grow. Use the same limit, move that file away, or name another run."
                )


def _limits(run: RunFolder) -> set[int | None]:
    pattern = re.compile(rf"^{LIMIT_KEY}\s*=\s*(\d+)", re.MULTILINE)
    return {int(found[1]) if found else None for found in map(pattern.search, run.config_texts())}


def _begun(run: RunFolder) -> str:
    """A run may have any name, but its configs are named after their times."""
    return min((file.name for file in run.configs()), default=run.path.name)


def _holds_work(run: RunFolder, model: str) -> bool:
    if any((run.predictions / model).rglob("*.json*")):
        return True
    for journal in run.journals(model).rglob("*.jsonl"):
        with journal.open("rb") as lines:
            if any(line.startswith(b'{"key"') for line in lines):
                return True
    return False
