"""Check that the run's folder is writable and has enough free space."""

import contextlib
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence, Sized
from pathlib import Path

from opencompass.utils import dataset_abbr_from_cfg

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.plugin.config import Work
from opencompass_fastvllm.plugin.preflight.findings import PreflightFinding
from opencompass_fastvllm.settings.model import ModelSettings
from opencompass_fastvllm.tasks.benchmarks import hinted_length

# A token is in the journal as an id and as text, in the predictions, and in the results.
BYTES_PER_TOKEN = 20
BYTES_PER_ROW = 4096
SPARE_BYTES = 50 << 20


def check(
    work: Sequence[Work], rows: Mapping[str, Sized], run_dir: Path
) -> Iterator[PreflightFinding]:
    needed = SPARE_BYTES
    for model, datasets, _ in work:
        for dataset in datasets:
            name, limit = dataset_abbr_from_cfg(dataset), model.get("max_out_len")
            with contextlib.suppress(ConfigError):  # another check names it
                limit = ModelSettings.parse(model).output_limit_for(dataset).tokens
            tokens = hinted_length(name, limit if isinstance(limit, int) else None)
            needed += len(rows[name]) * (BYTES_PER_ROW + BYTES_PER_TOKEN * tokens)
    yield from room(run_dir, needed, "the run", "choose another folder with -w")


def room(folder: Path, needed: int, what: str, fix: str) -> Iterator[PreflightFinding]:
    existing = next(filter(Path.exists, (folder.absolute(), *folder.absolute().parents)))
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        yield PreflightFinding(str(existing), f"it cannot be written to. Fix that, or {fix}.")
    elif (free := shutil.disk_usage(existing).free) < needed:
        yield PreflightFinding(
            str(existing),
            f"its disk has {free >> 20:,} MiB free, and {what} needs about {needed >> 20:,}. Free "
            f"some space, or {fix}.",
        )
