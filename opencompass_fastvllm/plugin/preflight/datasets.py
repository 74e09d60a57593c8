"""Check that a dataset loads, and has the rows and columns that its config expects."""

import os
import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from opencompass.utils import build_dataset_from_cfg
from opencompass.utils.datasets_info import DATASETS_MAPPING, DATASETS_URL

from opencompass_fastvllm.plugin.preflight.findings import PreflightFinding, cause

SOURCE_KEYS = {"ModelScope": "ms_id", "HF": "hf_id"}
LOCAL_FIX = "put OpenCompass's data/ folder under the folder that COMPASS_DATA_CACHE names"


def check(name: str, dataset: Any) -> tuple[Any, list[PreflightFinding]]:
    """Return the loaded dataset, or None if it does not load, and the findings."""
    source, path = os.environ.get("DATASET_SOURCE", ""), str(dataset.get("path"))
    known = DATASETS_MAPPING.get(path)
    nameless = known and source in SOURCE_KEYS and not known.get(SOURCE_KEYS[source])
    try:
        loaded = build_dataset_from_cfg(dataset)
        rows = loaded.test
    except Exception as error:
        if nameless:
            problem = (
                f"DATASET_SOURCE={source} resolves {path!r} to an empty name, because OpenCompass "
                f"knows no copy of it there. Unset DATASET_SOURCE, and {LOCAL_FIX}. Models can "
                "still come from ModelScope, with VLLM_USE_MODELSCOPE=1."
            )
        elif known and not source and (advice := _completing_its_folder(known, error)):
            problem = advice
        else:
            unset = f"unset DATASET_SOURCE={source}, " * bool(source)
            problem = f"it does not load ({cause(error)}). Check its path, {unset}or {LOCAL_FIX}."
        return None, [PreflightFinding(name, problem)]
    return loaded, [PreflightFinding(name, problem) for problem in _problems(dataset, rows)]


def _completing_its_folder(known: dict[str, Any], error: Exception) -> str | None:
    """Return advice if a dataset's folder lacks a file, as data/math in the data bundle does."""
    local = known.get("local") or ""
    urls = [source["url"] for name, source in DATASETS_URL.items() if name in local]
    if not (urls and isinstance(error, FileNotFoundError) and error.filename):
        return None
    file = Path(error.filename).absolute()
    if not (file.parent.match(local) and file.parent.is_dir()):
        return None
    folder, data = (shlex.quote(str(path)) for path in file.parents[:2])
    return (
        f"{file.parent} lacks {file.name}, as OpenCompass's data bundle may, and OpenCompass "
        f"downloads nothing while that folder exists. Run `mv {folder} {folder}.old`, and it will. "
        f"Or fetch {urls[-1]} yourself, and run `unzip -n {Path(urls[-1]).name} -d {data}`."
    )


def _problems(dataset: Any, rows: Any) -> Iterator[str]:
    reader, columns = dataset.get("reader_cfg", {}), rows.column_names
    repeats = dataset.get("n", 1)
    if not len(rows):
        yield "it has no rows. Check its file, and reader_cfg test_range."
    elif (column := reader.get("output_column")) and column not in columns:
        yield f"it has no output_column {column!r}. Its columns are {', '.join(columns)}."
    elif repeats > 1 and "idx" in columns and set(Counter(rows["idx"]).values()) != {repeats}:
        yield (
            f"OpenCompass applies test_range after making its n={repeats} repeats, and then "
            "cannot score them. Remove one of the two, or use `fastvllm run --limit`."
        )
