"""Find the one table in a CSV, TSV, JSON, xlsx or Parquet file, or in a Hugging Face dataset."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.tasks.questions.arrow_tables import (
    dataset_records,
    is_dataset,
    parquet_records,
)
from opencompass_fastvllm.tasks.questions.cells import (
    JSON,
    MAX_BYTES,
    MAX_CELLS,
    MAX_ROWS,
    WHOLE_ROW,
    Candidate,
    Row,
    Unreadable,
    filled,
    too_large,
)
from opencompass_fastvllm.tasks.questions.worksheets import worksheets
from opencompass_fastvllm.text_files import BYTE_ORDER_MARK, open_text

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".xlsx", ".parquet")
SEPARATORS = ",;\t|，"
ROWS_ABOVE_HEADER = 30
LONGEST_CSV_LINE = 8_000_000  # characters, and so for a cell
FENCE = r"```\w*"  # around a file that was copied from a chat
BETWEEN_VALUES = re.compile(rf"(?:[\s{BYTE_ORDER_MARK}]+|{FENCE}|(?:#|//).*)*")
Records = list[tuple[str, Any]]  # each with its place


class Table(NamedTuple):
    header: Row
    rows: list[Row]
    separator: str  # of a CSV, and otherwise ""
    others: list[Row]  # the widest top row of each sheet that was left out
    note: str


class NoHeader(ConfigError):
    def __init__(self, widest: Row) -> None:
        super().__init__(f"{widest.place} is not a header.")
        self.widest = widest


def read_table(path: Path, is_header: Callable[[Row], bool]) -> Table:
    """Return the rows under the header, which `is_header` picks out among the first rows."""
    found: list[tuple[Row, Candidate]] = []
    others: list[Row] = []
    for sheet in _sheets(path, is_header):
        top = list(islice(sheet.rows, ROWS_ABOVE_HEADER))
        if header := next(filter(is_header, top), None):
            below = chain(top[top.index(header) + 1 :], sheet.rows)
            found.append((header, sheet._replace(rows=below)))
            if sheet.separator:
                others = []
                break
        elif top:
            others.append(max(top, key=lambda row: len(row.cells)))
    if len(found) > 1:
        places = " and ".join(header.place for header, _ in found[:2])
        raise ConfigError(f"{places} each begin a table of questions. Give each its own file.")
    if found:
        header, sheet = found[0]
        return Table(header, list(_checked(path, sheet.rows)), sheet.separator, others, sheet.note)
    if not others:
        raise ConfigError(f"{path} is empty. It needs a header, and then a question in each row.")
    widest = max(others, key=lambda row: len(row.cells))
    raise NoHeader(next(_checked(path, iter([widest]))))


def _checked(path: Path, rows: Iterator[Row]) -> Iterator[Row]:
    cells = 0
    for number, row in enumerate(rows, 1):
        if isinstance(broken := row.cells.get(WHOLE_ROW), Unreadable):
            raise ConfigError(f"{row.place} cannot be read, since {broken.reason}.")
        cells += len(row.cells)
        if number > MAX_ROWS or cells > MAX_CELLS:
            raise too_large(path)
        yield row


def _sheets(path: Path, is_header: Callable[[Row], bool]) -> Iterator[Candidate]:
    if is_dataset(path):
        split, records = dataset_records(path)
        yield _records(str(path), records)._replace(note=split and f"split: {split}")
        return
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise ConfigError(f"{path} is not CSV, TSV, JSON, xlsx or Parquet. Save it as one.")
    try:
        if path.stat().st_size > MAX_BYTES and suffix != ".parquet":
            raise ConfigError(f"{path} is over {MAX_BYTES >> 20} MiB. Split it.")
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    if suffix == ".xlsx":
        yield from worksheets(path)
    elif suffix == ".parquet":
        yield _records(str(path), parquet_records(path))
    elif "json" in suffix:
        yield from _json_sheets(path, is_header)
    else:
        text = open_text(path)
        yield from (Candidate(_delimited(path, text, mark), mark) for mark in SEPARATORS)


def _delimited(path: Path, text: TextIO, separator: str) -> Iterator[Row]:
    text.seek(0)
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CSV_LINE))
    lines = _lines(path, text)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        line = reader.line_num + 1
        try:
            kept = filled(enumerate(cells)) if any(cells := next(reader)) else {}
            if kept and not (len(cells) == 1 and re.fullmatch(FENCE, cells[0])):
                yield Row(f"{path}:{line}", kept)
        except StopIteration:
            return
        except csv.Error as error:  # which may only show that this is not the separator
            cause = f"its quotes do not pair up, or a cell is too long for CSV ({error})"
            yield Row(f"{path}:{line}", {WHOLE_ROW: Unreadable(cause)})


def _lines(path: Path, text: TextIO) -> Iterator[str]:
    for number, line in enumerate(text, 1):
        if len(line) > LONGEST_CSV_LINE:
            raise ConfigError(f"{path}:{number} is over {LONGEST_CSV_LINE:,} characters. Split it.")
        yield line.lstrip(BYTE_ORDER_MARK)


def _json_sheets(path: Path, is_header: Callable[[Row], bool]) -> Iterator[Candidate]:
    values = list(_json_values(path))
    document = values[0][1] if len(values) == 1 else None
    if isinstance(document, list):
        yield _records(str(path), document)
    elif not isinstance(document, dict):
        yield Candidate(_rows_of(str(path), values))
    elif is_header(Row("", filled(enumerate(document)))):
        yield Candidate(_rows_of(str(path), _transposed(str(path), document) or values))
    elif lists := {key: value for key, value in document.items() if _is_records(value)}:
        # What is said once beside the records, such as an instruction, holds for each of them.
        shared = {key: value for key, value in document.items() if key not in lists}
        for key, records in lists.items():
            yield _records(f"{path}, {key!r}", [shared | record for record in records])
    elif _is_records(records := list(document.values())):
        yield _records(str(path), records)
    else:
        yield Candidate(_rows_of(str(path), values))


def _json_values(path: Path) -> Iterator[tuple[str, Any]]:
    """Yield each value with its place. A value may take one line, as in JSON Lines, or many."""
    text = open_text(path).read()
    if text.count('":') > MAX_CELLS:  # parsing them all would fill the memory first
        raise too_large(path)
    line, start, end = 1, 0, 0
    while (gap := BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            value, end = JSON.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # A record that was cut short runs on into the next line, which is not at fault.
            is_cut = error.lineno == line + 1 and error.colno == 1
            where = f"{path}:{line if is_cut else error.lineno}"
            raise ConfigError(f"{where} is not valid JSON: {error.msg}. Fix it.") from None
        except RecursionError:
            raise ConfigError(f"{path}:{line} is nested too deeply. Flatten it.") from None
        yield f"{path}:{line}", value


def _is_records(value: Any) -> bool:
    return bool(value) and isinstance(value, list) and all(isinstance(v, dict) for v in value)


def _transposed(name: str, document: dict[str, Any]) -> Records:
    """Return the records of an object that holds whole columns, as pandas saves by default."""
    records: dict[str, Any] = {}
    for key, column in document.items():
        if not isinstance(column, list | dict):
            return []
        for row, value in column.items() if isinstance(column, dict) else enumerate(column):
            records.setdefault(f"{name}, row {row}", {})[key] = value
    return list(records.items())


def _records(name: str, records: list[Any]) -> Candidate:
    placed = [(f"{name}, item {number}", record) for number, record in enumerate(records, 1)]
    return Candidate(_rows_of(name, placed))


def _rows_of(name: str, records: Records) -> Iterator[Row]:
    columns: dict[str, int] = {}
    for place, record in records:
        if not isinstance(record, dict):
            raise ConfigError(f'{place} is not an object, as in {{"question": …, "answer": …}}.')
        for key in record:
            columns.setdefault(key, len(columns))
    if columns:
        yield Row(name, filled(enumerate(columns)))
    for place, record in records:
        if cells := filled((columns[key], value) for key, value in record.items()):
            yield Row(place, cells)
