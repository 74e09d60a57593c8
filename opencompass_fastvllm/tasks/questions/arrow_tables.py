"""Read the records of a Parquet file, or of a Hugging Face dataset."""

import json
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.tasks.questions.cells import (
    MAX_BYTES,
    MAX_CELLS,
    MAX_ROWS,
    Number,
    too_large,
)
from opencompass_fastvllm.tasks.questions.pictures import save_picture

HUB_PREFIX = "hf:"
SPLITS_TO_SCORE = ("test", "validation", "val")
BATCH_ROWS = 64  # a row may hold images
Records = list[dict[str, Any]]


def is_dataset(path: Path) -> bool:
    return str(path).startswith(HUB_PREFIX)


def local_folder(path: Path) -> Path | None:
    """Return the folder that `hf:FOLDER[:CONFIG[:SPLIT]]` names, if it is on this machine."""
    folder = Path(_parts(path)[0]).expanduser()
    return folder.resolve() if folder.is_dir() else None


def resolved(path: Path) -> Path:
    """Return a name for a file or a dataset that holds from any working folder."""
    if not is_dataset(path):
        return path.resolve()
    name, config, split = _parts(path)
    return Path(f"{HUB_PREFIX}{local_folder(path) or name}:{config}:{split}".rstrip(":"))


def dataset_name(path: Path) -> str:
    name, config, split = _parts(path)
    return "_".join(filter(None, [Path(name).name, config, split]))


def _parts(path: Path) -> list[str]:
    return [*str(path).removeprefix(HUB_PREFIX).split(":", 2), "", ""][:3]


def parquet_records(path: Path) -> Records:
    import pyarrow as pa  # type: ignore[import-untyped]
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            batches = file.iter_batches(BATCH_ROWS)
            return _records(path, file.schema_arrow, file.metadata.num_rows, batches)
    except (pa.ArrowException, OSError) as error:
        raise ConfigError(
            f"{path} is not a valid Parquet file ({error}). Save or download it again."
        ) from None


def dataset_records(path: Path) -> tuple[str, Records]:
    """Return the split that was read, and its records."""
    import datasets

    (name, config, split), folder = _parts(path), local_folder(path)
    try:
        if folder and any((folder / file).exists() for file in ("state.json", "dataset_dict.json")):
            loaded = datasets.load_from_disk(str(folder))
        else:
            options = {"split": split or None, "trust_remote_code": False}
            loaded = datasets.load_dataset(str(folder or name), config or None, **options)
    except Exception as error:
        cause = " ".join(str(error).split())
        if "trust_remote_code" in cause:
            cause = "it needs a loading script, which is never run; save it as Parquet"
        raise ConfigError(
            f"Cannot load {path} ({cause:.400}). Write hf:OWNER/NAME:CONFIG:SPLIT, or give a local "
            "folder in place of OWNER/NAME. For a mirror set HF_ENDPOINT, and if it is gated, "
            "HF_TOKEN."
        ) from None
    if isinstance(loaded, dict):
        usual = (each for each in SPLITS_TO_SCORE if each in loaded)
        split = split or next(usual, "".join(loaded) if len(loaded) == 1 else "")
        if split not in loaded:
            raise ConfigError(
                f"{path} has the splits {', '.join(loaded)}. Name one, as in "
                f"{HUB_PREFIX}{name}:{config}:{next(iter(loaded))}."
            )
        loaded = loaded[split]
    batches = loaded.with_format("arrow").iter(BATCH_ROWS)
    return split, _records(path, loaded.features.arrow_schema, len(loaded), batches)


def _records(path: Path, schema: Any, rows: int, batches: Iterable[Any]) -> Records:
    if rows > MAX_ROWS or rows * len(schema) > MAX_CELLS:
        raise too_large(path)
    if len({*schema.names}) < len(schema):
        raise ConfigError(f"{path} has two columns of one name. Rename one.")
    classes, records, size = dict(_class_names(schema)), [], 0
    for batch in batches:
        for row in batch.to_pylist():
            for column, names in classes.items():
                row[column] = names.get(row[column])  # -1 marks a hidden label
            records.append(record := _as_in_json(row))
            # Parquet is compressed, so its size on disk says little. Images do not count.
            if (size := size + len(str(record))) > MAX_BYTES:
                raise ConfigError(f"{path} has over {MAX_BYTES >> 20} MiB of text. Split it.")
    return records


def _class_names(schema: Any) -> Iterator[tuple[str, dict[int, str]]]:
    """Yield each column that `datasets` stores as numbers, with the name of each number."""
    info = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
    for column, feature in info.get("features", {}).items():
        is_class = isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        if is_class and column in schema.names and "int" in str(schema.field(column).type):
            yield column, dict(enumerate(feature["names"]))


def _as_in_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _as_in_json(item) for key, item in value.items()}
    if isinstance(value, list) and value and all(isinstance(item, tuple) for item in value):
        return _as_in_json(dict(value))  # Arrow's map
    if isinstance(value, list):
        return list(map(_as_in_json, value))
    if isinstance(value, bytes):
        # Older writers store text as bytes too.
        return save_picture(value) or value.decode(errors="replace")
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, float) and math.isnan(value):
        return None
    if isinstance(value, float) and abs(value) < 1e30 and float(np.float32(value)) == value:
        # A float32's 0.1 would otherwise be 0.10000000149011612.
        value = float(str(np.float32(value))) if len(repr(value)) > 15 else value
    return Number(json.dumps(value)) if isinstance(value, int | float) else str(value)
