"""A predictions file, or a judge's, with only the answer in each row."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import UNSET

from opencompass_fastvllm.grading.grader import Answer
from opencompass_fastvllm.results.outputs import answers_of_file
from opencompass_fastvllm.storage.rows import Output, outputs_of, with_texts

BARE_VERDICT = re.compile(r"\W*\w+\W*")

Rows = Mapping[str, Mapping[str, Any]]


class Reading(NamedTuple):
    outputs: list[Output]
    answers: list[Answer | None]


def holds_rows(content: Any) -> bool:
    rows = content.values() if isinstance(content, dict) else [None]
    return all(isinstance(row, dict) and "prediction" in row for row in rows)


def read_answers(rows: Rows, file: Path, opened_by_prompt: bool | None = None) -> Reading:
    outputs = [output for name, row in rows.items() for output in outputs_of(name, row)]
    return Reading(outputs, answers_of_file(outputs, file, opened_by_prompt))


def read_verdicts(rows: Rows, file: Path) -> Reading:
    """A judge that thinks in some rows may give a bare letter in others."""
    outputs, answers = read_answers(rows, file)
    for place, output in enumerate(outputs):
        if output.answer_start is UNSET and BARE_VERDICT.fullmatch(output.text):
            answers[place] = Answer(output.text)
    return Reading(outputs, answers)


def with_answers_only(rows: Rows, reading: Reading, blank: str = "") -> Rows:
    texts = (answer.text if answer and answer.text else blank for answer in reading.answers)
    return {
        name: {key: value for key, value in row.items() if key != "answer_start"}
        | {"prediction": with_texts(row["prediction"], texts)}
        for name, row in rows.items()
    }
