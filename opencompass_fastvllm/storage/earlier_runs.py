"""Which earlier run `-r` means."""

import re
from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.storage.run_folder import RunFolder

LIMIT_KEY = "fastvllm_limit"


def newest_with_work(work_dir: Path, models: Collection[str], limit: int | None) -> str | None:
    """Trials and other configs may share the folder. A run of these models comes first."""
    folders = (RunFolder(path) for path in work_dir.glob("*") if path.is_dir())
    runs = [run for run in folders if _limits(run) <= {limit}]
    for wanted in (models, [""]):
        for run in sorted(runs, key=_begun, reverse=True):
            if any(_holds_work(run, model) for model in wanted):
                return run.path.name
    return None


def nearest(work_dir: Path, name: str) -> str | None:
    names = [path.name for path in work_dir.glob("*") if path.is_dir()]
    return next(iter(get_close_matches(name, names, n=1, cutoff=0)), None)


def refuse_another_limit(run: RunFolder, limit: int | None) -> None:
    """A trial's rows are not the real run's, also for models that leave no record."""
    for before in _limits(run) - {limit} if _holds_work(run, "") else ():
        made = f"--limit {before}" if before else "no --limit"
        raise ConfigError(f"{run.path} was made with {made}. Use the same, or name another run.")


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
