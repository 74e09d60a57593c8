"""Reduce the rows of a predictions file, or of a judge's file, to their answers."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import UNSET

from opencompass_fastvllm.grading.grader import Answer
from opencompass_fastvllm.results.outputs import answers_of_file
from opencompass_fastvllm.storage.rows import Output, outputs_of, with_texts
from opencompass_fastvllm.traces.outcome import UNANSWERED

BARE_VERDICT = re.compile(r"\W*\w+\W*")

Rows = Mapping[str, Mapping[str, Any]]


class FileAnswers(NamedTuple):
    """A file's outputs, and the answer in each."""

    outputs: list[Output]
    answers: list[Answer | None]


def holds_rows(content: Any) -> bool:
    rows = content.values() if isinstance(content, dict) else [None]
    return all(isinstance(row, dict) and "prediction" in row for row in rows)


def read_answers(rows: Rows, file: Path, opened_by_prompt: bool | None = None) -> FileAnswers:
    outputs = [output for name, row in rows.items() for output in outputs_of(name, row)]
    return FileAnswers(outputs, answers_of_file(outputs, file, opened_by_prompt))


def read_verdicts(rows: Rows, file: Path) -> FileAnswers:
    """Read a judge's answers. A bare letter counts, even if the judge thinks in other rows."""
    outputs, answers = read_answers(rows, file)
    for index, output in enumerate(outputs):
        if output.answer_start is UNSET and BARE_VERDICT.fullmatch(output.text):
            answers[index] = Answer(output.text)
    return FileAnswers(outputs, answers)


def blank_for(eval_cfg: Mapping[str, Any]) -> str:
    """Return what stands for no answer. VLMEvalKit's evaluators cannot take an empty text."""
    return UNANSWERED if "VLMEvalKit" in str(eval_cfg.get("evaluator")) else ""


def with_answers_only(rows: Rows, reading: FileAnswers, blank: str = "", before: str = "") -> Rows:
    texts = (before + ((answer and answer.text) or blank) for answer in reading.answers)
    return {
        name: {key: value for key, value in row.items() if key != "answer_start"}
        | {"prediction": with_texts(row["prediction"], texts)}
        for name, row in rows.items()
    }
