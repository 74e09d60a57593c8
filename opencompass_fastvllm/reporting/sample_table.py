"""A run's samples for scripts, as JSON or CSV. docs/report.md has the columns."""

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from opencompass_fastvllm.reporting.csv_cells import never_a_formula
from opencompass_fastvllm.reporting.loop_start import loop_start
from opencompass_fastvllm.reporting.model_results import ModelResults
from opencompass_fastvllm.reporting.table_formats import as_records
from opencompass_fastvllm.results.model_table import ModelTable
from opencompass_fastvllm.results.scores import Score
from opencompass_fastvllm.text_files import EXCEL_ENCODING

COLUMNS = (
    "model", "dataset", "row", "question", "repeat", "whole", "correct", "extracted", "gold",
    "finish_reason", "output_tokens", "answer_start", "loop_start", "images", "prompt", "output",
    "reward", "verdict", "grading_error",
)  # fmt: skip


def as_json(models: Sequence[ModelResults], table: ModelTable) -> str:
    def named(model: ModelResults, rows: Iterable[Any]) -> list[dict[str, Any]]:
        return [{"model": None, **row._asdict()} | {"model": model.name} for row in rows]

    return json.dumps(
        {
            "scores": [
                row for model in models for row in named(model, map(Score.rounded, model.scores))
            ],
            "repeats": [row for model in models for row in named(model, model.repeats)],
            "table": as_records(table),
            "samples": list(_rows(models)),
        }
    )


def write_csv(models: Sequence[ModelResults], path: Path) -> None:
    with path.open("w", newline="", encoding=EXCEL_ENCODING, errors="replace") as file:
        table = csv.writer(file)
        own = _own_columns(models)
        titles = (f"columns.{name}" if name in COLUMNS else name for name in own)
        table.writerow(map(_cell, [*COLUMNS, *titles]))
        for row in _rows(models):
            others = row.pop("columns")
            texts = (_as_text(others.get(name)) for name in own)
            table.writerow(map(_cell, [*row.values(), *texts]))


def _own_columns(models: Sequence[ModelResults]) -> list[str]:
    samples = (sample for model in models for result in model.results for sample in result.samples)
    return list(dict.fromkeys(name for sample in samples for name in sample.columns))


def _as_text(value: object) -> object:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


def _cell(value: object) -> object:
    if isinstance(value, list):
        value = "\n".join(value)
    if isinstance(value, str):
        value = value.replace("\0", "\ufffd")  # Python 3.10 can neither write nor read it
    return never_a_formula(value)


def _rows(models: Sequence[ModelResults]) -> Iterator[dict[str, Any]]:
    for model in models:
        for result in model.results:
            for samples in result.questions.values():
                for sample in samples:
                    fields = vars(sample) | {
                        "model": model.name,
                        "whole": sample.dataset not in result.unfinished,
                        "loop_start": loop_start(sample),
                        "images": [_without_content(image) for image in sample.images],
                    }
                    yield {column: fields[column] for column in (*COLUMNS, "columns")}


def _without_content(image: str) -> str:
    return image.partition(",")[0] if image.startswith("data:") else image
