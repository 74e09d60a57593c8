"""A run's samples for scripts, as JSON or CSV. docs/report.md has the columns."""

import csv
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from opencompass_fastvllm.reporting.csv_cells import never_a_formula
from opencompass_fastvllm.reporting.loop_start import loop_start
from opencompass_fastvllm.reporting.model_results import ModelResults
from opencompass_fastvllm.results.repeats import repeats_by_question

COLUMNS = (
    "model", "dataset", "row", "question", "repeat", "whole", "correct", "extracted", "gold",
    "finish_reason", "output_tokens", "answer_start", "loop_start", "images", "prompt", "output",
)  # fmt: skip


def as_json(models: Sequence[ModelResults]) -> str:
    def named(model: ModelResults, rows: Sequence[Any]) -> list[dict[str, Any]]:
        return [{"model": model.report.model, **row._asdict()} for row in rows]

    return json.dumps(
        {
            "scores": [row for model in models for row in named(model, model.scores)],
            "repeats": [row for model in models for row in named(model, model.repeats)],
            "samples": list(_rows(models)),
        }
    )


def write_csv(models: Sequence[ModelResults], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        table = csv.writer(file)
        table.writerow(COLUMNS)
        table.writerows(map(_cell, row.values()) for row in _rows(models))


def _cell(value: object) -> object:
    if isinstance(value, list):
        value = "\n".join(value)
    if isinstance(value, str):
        value = value.replace("\0", "\ufffd")  # Python 3.10 can neither write nor read it
    return never_a_formula(value)


def _rows(models: Sequence[ModelResults]) -> Iterator[dict[str, Any]]:
    for model in models:
        for sheet, _, whole in model.sheets:
            for samples in repeats_by_question(sheet):
                for repeat, sample in enumerate(samples):
                    fields = vars(sample) | {
                        "model": model.report.model,
                        "repeat": repeat,
                        "whole": whole,
                        "loop_start": loop_start(sample),
                        "images": [_without_content(image) for image in sample.images],
                    }
                    yield {column: fields[column] for column in COLUMNS}


def _without_content(image: str) -> str:
    return image.partition(",")[0] if image.startswith("data:") else image
