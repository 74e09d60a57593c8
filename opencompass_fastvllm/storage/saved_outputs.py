"""Reads model outputs from a predictions file or from JSON Lines, as people save them."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.storage.rows import (
    TEXT_KEYS,
    Output,
    asked_in,
    outputs_of,
    with_texts,
    with_whole_outputs,
)
from opencompass_fastvllm.text_files import BYTE_ORDER_MARK, encodable, open_text

OUTPUT_KEYS = ("prediction", "text")  # beside a prediction, "text" is the question
PROMPT_KEYS = ("origin_prompt", "prompt")


class SavedOutput(NamedTuple):
    output: Output
    prompt: str


Rows = Iterator[tuple[str, dict[str, Any]]]


def read_outputs(path: Path) -> Iterator[SavedOutput]:
    for name, row in read_rows(path):
        prompt = encodable(asked_in(row)[0])
        yield from (SavedOutput(output, prompt) for output in outputs_of(name, row))


def read_rows(path: Path) -> Rows:
    """Yield each row's name, and the row with the keys of a predictions file."""
    lines = _filled_lines(path)
    first = next(lines, None)
    if first is None:
        raise ConfigError(f"{path} is empty. Give a predictions file or JSON Lines.")
    if _is_one_document(first[1]):
        yield from _from_document(path, [first, *lines])
        return
    for row, (number, line) in enumerate(itertools.chain([first], lines)):
        yield str(row), _as_row(_parse(path, [(number, line)]), f"{path}:{number}")


def _filled_lines(path: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(open_text(path), 1):
        # Files that were joined with `cat` have a byte-order mark in the middle too.
        if line := line.lstrip(BYTE_ORDER_MARK).strip():
            yield number, line


def _is_one_document(first_line: str) -> bool:
    try:
        value = json.loads(first_line)
    except ValueError:
        return first_line.startswith("[") or first_line.endswith("{")
    if isinstance(value, dict) and not value.keys() & set(OUTPUT_KEYS):
        return bool(value) and all(isinstance(row, dict) for row in value.values())
    return isinstance(value, list)


def _parse(path: Path, lines: list[tuple[int, str]]) -> Any:
    try:
        return json.loads("\n".join(line for _, line in lines))
    except json.JSONDecodeError as error:
        where = f"{path}:{lines[error.lineno - 1][0]}"
        raise ConfigError(
            f"{where} is not valid JSON: {error.msg}. Fix or remove that line."
        ) from None


def _from_document(path: Path, lines: list[tuple[int, str]]) -> Rows:
    document = _parse(path, lines)
    if isinstance(document, dict) and document.keys() & set(OUTPUT_KEYS):
        document = [document]
    for row, record in document.items() if isinstance(document, dict) else enumerate(document):
        try:
            yield str(row), _as_row(record, f"row {row}")
        except ConfigError as error:
            opening = (number for number, line in lines if line.startswith(f'"{row}":'))
            raise ConfigError(f"{path}:{next(opening, lines[0][0])}, {error}") from None


def _as_row(record: Any, where: str) -> dict[str, Any]:
    key = next((key for key in OUTPUT_KEYS if isinstance(record, dict) and key in record), None)
    if key is None:
        raise ConfigError(f'{where} has no "text" or "prediction". Each row needs one of them.')
    _require_texts(record[key], f'{where}: "{key}"')
    record = with_whole_outputs(record) if key == "prediction" else record
    texts = (encodable(output.text) for output in outputs_of("", record, key))
    asked = [record[name] for name in (*PROMPT_KEYS, "text") if name != key and record.get(name)]
    return {**record, "prediction": with_texts(record[key], texts), "origin_prompt": asked}


def _require_texts(value: Any, where: str) -> None:
    if isinstance(value, list):
        for item in value:
            _require_texts(item, where)
    elif isinstance(value, dict) and value.keys() & set(TEXT_KEYS):
        _require_texts(value.get("assistant", value.get("prediction")), where)
    elif not isinstance(value, str):
        raise ConfigError(f"{where} must be text or a list of texts, not {json.dumps(value):.60}.")
