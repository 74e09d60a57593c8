"""Read a table of text cells from CSV, TSV, JSON Lines or xlsx, as people save them."""

import csv
import io
import json
import re
from collections.abc import Iterator
from datetime import date, time, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from opencompass_fastvllm.errors import ConfigError

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".json", ".xlsx")
SEPARATORS = ",;\t|"
CONSTANTS = {"NaN": "", "Infinity": "Infinity", "-Infinity": "-Infinity"}
MAX_BYTES = 200 << 20


class Unreadable(NamedTuple):
    """A cell whose text is not known. It matters only if its column is used."""

    reason: str


Cell = str | list[str] | Unreadable


class Row(NamedTuple):
    place: str  # for messages
    cells: list[Cell]
    separator: str = ","


def readings(path: Path) -> Iterator[list[Row]]:
    """Yield each table that the file may hold: one per separator, or one per worksheet."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise ConfigError(f"{path} is not CSV, TSV, JSON Lines or xlsx. Save it as one of those.")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{path} is over {MAX_BYTES >> 20} MiB. Split it.")
        if suffix == ".xlsx":
            yield from _worksheets(path)
        elif suffix in (".jsonl", ".json"):
            yield _records(path, path.read_text("utf-8-sig"))
        else:
            text = path.read_text("utf-8-sig")
            yield from (list(_delimited(path, text, separator)) for separator in SEPARATORS)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError:
        raise ConfigError(f'{path} is not UTF-8. Save it as "CSV UTF-8", or as xlsx.') from None


def _delimited(path: Path, text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        place = f"{path}:{reader.line_num + 1}"
        try:
            yield Row(place, list(next(reader)), separator)
        except StopIteration:
            return
        except csv.Error as error:  # which may only show that this is not the separator
            cause = f"its quotes do not pair up, or a cell is too long for CSV ({error})"
            yield Row(place, [Unreadable(cause)])


def _records(path: Path, text: str) -> list[Row]:
    def parse(source: str, line: int) -> Any:
        try:
            # Numbers stay as they were typed, and NaN is how pandas writes an empty cell.
            return json.loads(source, parse_int=str, parse_float=str, parse_constant=CONSTANTS.get)
        except json.JSONDecodeError as error:
            where = f"{path}:{line + error.lineno - 1}"
            raise ConfigError(f"{where} is not valid JSON: {error.msg}. Fix it.") from None

    if text.lstrip().startswith("["):
        records = {f"{path}, item {n}": item for n, item in enumerate(parse(text, 1), 1)}
    else:
        lines = enumerate(text.split("\n"), 1)
        records = {f"{path}:{n}": parse(line, n) for n, line in lines if line.strip()}
    for place, record in records.items():
        if not isinstance(record, dict):
            raise ConfigError(f'{place} is not an object, as in {{"question": …, "answer": …}}.')
    keys = list(dict.fromkeys(key for record in records.values() for key in record))
    rows = (Row(at, [_of_json(item.get(key)) for key in keys]) for at, item in records.items())
    return [Row(str(path), list(keys)), *rows]


def _of_json(value: Any) -> Cell:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return value
    if isinstance(value, dict | list):
        return Unreadable("it is not text")
    return json.dumps(value) if isinstance(value, bool) else value or ""


def _worksheets(path: Path) -> Iterator[list[Row]]:
    import openpyxl

    try:
        book = openpyxl.load_workbook(path, data_only=True)
    except Exception as error:
        raise ConfigError(f"{path} is not a valid xlsx file ({error}). Save it again.") from None
    for sheet in book.worksheets:
        rows = enumerate(sheet.iter_rows(), 1)
        yield [Row(f"{path}, {sheet.title} row {n}", list(map(_as_shown, row))) for n, row in rows]


def _as_shown(cell: Any) -> Cell:
    value, form = cell.value, cell.number_format
    if isinstance(value, date | time | timedelta):
        return Unreadable(f"the spreadsheet made it a date or time ({value}); format it as text")
    if cell.data_type == "e":
        return Unreadable(f"it is the error {value}")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value)
    if form.endswith("%"):
        return f"{100 * value:.13g}%"
    if re.fullmatch("00+", form) and value == int(value):
        return f"{int(value):0{len(form)}}"
    return str(value) if isinstance(value, int) else f"{value:.15g}"
