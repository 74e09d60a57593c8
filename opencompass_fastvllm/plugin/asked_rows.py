"""Keep the dataset rows that a model was asked, so that it is graded against those rows.

OpenCompass loads a dataset again to score it, and pairs rows with predictions by position. The
data may have been sorted or edited in between, so a copy is saved beside the predictions.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa  # type: ignore[import-untyped]
from datasets import Dataset, concatenate_datasets
from opencompass.datasets.base import BaseDataset
from opencompass.utils import build_dataset_from_cfg
from pyarrow import feather

from opencompass_fastvllm.checkpoints.fingerprint import content_digest
from opencompass_fastvllm.errors import StorageError
from opencompass_fastvllm.files import write_failure
from opencompass_fastvllm.settings.datasets import inferencer_of
from opencompass_fastvllm.storage.rows import COLUMNS, asked_in
from opencompass_fastvllm.storage.run_folder import ASKED_ROWS, PREDICTIONS_KEY

# Images and test cases can take gigabytes. Such a dataset is checked by `refuse_moved_rows`.
MAX_BYTES = 256 << 20
# OpenCompass puts the abbr in this column, and finds a question's repeats by it.
GROUP_COLUMN = "subdivision"
# A question file's columns that are neither prompt nor gold, as JSON.
OTHER_COLUMNS = "fastvllm_columns"
# These inferencers store a row's reference as its prediction's "gold".
STORES_GOLD = ("GenInferencer", "LLInferencer", "PPLInferencer")
# The keys of a dataset's config that do not reach its loader.
NOT_FOR_THE_LOADER = {"abbr", "eval_cfg", "infer_cfg", "k", "n", "reader_cfg"}


class LoadedRows(BaseDataset):
    """A dataset of rows that are already in memory."""

    @staticmethod
    def load(rows: Dataset) -> Dataset:
        return rows


def with_columns(predictions: Mapping[str, dict[str, Any]], rows: Any) -> dict[str, Any]:
    """Give each prediction the other columns of its row in the user's file, if it has any."""
    if OTHER_COLUMNS not in getattr(rows, "column_names", ()):
        return dict(predictions)
    others = list(map(json.loads, rows[OTHER_COLUMNS]))
    return {
        name: row | {COLUMNS: own} if (own := others[int(name)]) else row
        for name, row in predictions.items()
    }


def save_asked_rows(rows: Dataset, predictions: Path) -> None:
    """Save a copy of `rows` beside the predictions file that was made from them."""
    if not isinstance(rows, Dataset) or (table := _as_table(rows)).nbytes > MAX_BYTES:
        return
    metadata = {**(table.schema.metadata or {}), PREDICTIONS_KEY: content_digest([predictions])}
    file = predictions.with_suffix(ASKED_ROWS)
    try:
        feather.write_feather(table.replace_schema_metadata(metadata), file, compression="zstd")
    except OSError as error:
        raise write_failure(file, error) from error


def load_asked_rows(predictions: Sequence[Path], abbr: str) -> Dataset | None:
    """Return the rows behind a dataset's predictions files, or None if any has no saved copy."""
    parts = []
    for number, file in enumerate(predictions):
        try:
            table = feather.read_table(file.with_suffix(ASKED_ROWS), memory_map=False)
        except (OSError, pa.ArrowException):
            return None
        if table.schema.metadata.get(PREDICTIONS_KEY) != content_digest([file]).encode():
            return None
        if file.stem != Path(abbr).name and GROUP_COLUMN in table.column_names:  # a shard
            groups = table[GROUP_COLUMN].to_pylist()
            renamed = [group.replace(f"{abbr}_{number}", abbr, 1) for group in groups]
            column = table.column_names.index(GROUP_COLUMN)
            table = table.set_column(column, GROUP_COLUMN, pa.array(renamed, pa.string()))
        parts.append(Dataset(table))
    return concatenate_datasets(parts) if parts else None


def is_unchanged(dataset: Mapping[str, Any], asked: Dataset) -> bool:
    """Return whether a dataset's config still loads the rows that were asked."""
    try:
        rows = build_dataset_from_cfg(dataset).test
    except Exception:  # its file may be gone, or half written
        return False
    return bool(_as_table(rows).equals(_as_table(asked)))


def give_rows_to_judges(node: Any, dataset: Mapping[str, Any], rows: Dataset) -> None:
    """Point each judge within an `eval_cfg` at `rows`, since a judge loads the data itself."""
    if not isinstance(node, dict):
        return
    if own := node.get("dataset_cfg"):
        if any(own.get(key) != dataset.get(key) for key in {*own, *dataset} - NOT_FOR_THE_LOADER):
            raise _changed(dataset, "its judge loads them with a dataset_cfg of its own")
        reader = own["reader_cfg"]
        node["dataset_cfg"] = {
            "type": LoadedRows,
            "rows": rows.select(range(len(rows) // dataset.get("n", 1))),
            "reader_cfg": {key: reader.get(key) for key in ("input_columns", "output_column")},
        }
    for child in node.values():
        give_rows_to_judges(child, dataset, rows)


def refuse_moved_rows(
    dataset: Mapping[str, Any], rows: Dataset, predictions: Sequence[Mapping[str, Any]]
) -> None:
    """Raise if a row has neither the reference nor the question that its prediction stores.

    This is for predictions without a saved copy. A corrected reference alone is accepted.
    """
    reader, inferencer = dataset["reader_cfg"], inferencer_of(dataset).get("type")
    name = getattr(inferencer, "__name__", str(inferencer))
    if not (reader["output_column"] and name.endswith(STORES_GOLD)):
        return
    inputs = reader["input_columns"]
    columns = inputs.split() if isinstance(inputs, str) else inputs
    references = rows[reader["output_column"]]
    for number, (stored, reference) in enumerate(zip(predictions, references, strict=False)):
        if "gold" not in stored or _as_json(stored["gold"]) == _as_json(reference):
            continue
        row, (prompt, _) = rows[number], asked_in(stored)
        if not all(str(row.get(column, "")).strip() in prompt for column in columns):
            raise _changed(dataset, f"row {number} is no longer the question that was asked")


def _as_table(rows: Dataset) -> Any:
    return rows.with_format("arrow")[:]


def _as_json(value: object) -> str:
    return json.dumps(value, sort_keys=True, default=str)


def _changed(dataset: Mapping[str, Any], detail: str) -> StorageError:
    return StorageError(
        f"The rows of {dataset.get('abbr') or dataset.get('path')} changed after its outputs were "
        f"generated, and {detail}. No score was stored. Restore the data and resume with -r, or "
        "start a new run."
    )
