"""The cells and rows of a table, whichever form it was saved in, and the limits on its size."""

import json
import re
from ast import literal_eval
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, cast

from opencompass_fastvllm.errors import ConfigError

MAX_BYTES = 200 << 20
MAX_ROWS = 500_000
MAX_CELLS = 5_000_000
QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
CONSTANTS = {"NaN": "", "Infinity": "Infinity", "-Infinity": "-Infinity"}


class Number(str):
    """A number or a truth value in JSON, as it was typed."""

    __slots__ = ()
    LONGEST = 4300  # digits that Python converts


# NaN is how pandas writes an empty cell.
JSON = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=CONSTANTS.get)


class Unreadable(NamedTuple):
    """A cell whose text is not known. It matters only if its column is used."""

    reason: str
    text: str | None = None  # what it may say


PICTURE = Unreadable("it holds a picture; save that as a file, and put its path in an image column")
Cell = str | list[Any] | dict[str, Any] | Unreadable
WHOLE_ROW = -1  # the column of an `Unreadable` that stands for its whole row


class Row(NamedTuple):
    place: str  # for messages
    cells: dict[int, Cell]  # by column, and only those that hold something


class Candidate(NamedTuple):
    """Rows that may hold a table: a worksheet, a list of records, or one way to split a CSV."""

    rows: Iterator[Row]
    separator: str = ""  # of a CSV
    note: str = ""


def too_large(path: Path) -> ConfigError:
    return ConfigError(
        f"{path} has more than {MAX_ROWS:,} rows or {MAX_CELLS:,} filled cells. Split it."
    )


def filled(values: Iterable[tuple[int, Any]]) -> dict[int, Cell]:
    """Return the cells that hold something, given pairs of a column and a value."""
    return {column: cell for column, value in values if (cell := _cell(value)) is not None}


def _cell(value: Any) -> Cell | None:
    if isinstance(value, bool):
        return Number(json.dumps(value))
    cell: Cell | None = value.strip() if type(value) is str else value
    return cell or None


def texts_of(value: Any) -> list[str]:
    """Return every text in a cell, however deeply it is nested."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in texts_of(item)]
    return ["" if value is None else str(value).strip()]


def spells_a_list(cell: Cell) -> bool:
    """Return whether a text spells out a list of texts."""
    return isinstance(cell, str) and bool(re.fullmatch(r"""(?s)\[\s*['"].*['"]\s*]""", cell))


def unpacked(cell: Cell) -> Cell:
    """Return the list or object that a text spells as JSON, Python or NumPy does, or the text."""
    if not isinstance(cell, str) or cell[:1] + cell[-1:] not in ("[]", "{}"):
        return cell
    with suppress(ValueError, RecursionError):
        return cast(Cell, JSON.decode(cell))
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        # NumPy puts no commas between texts, so Python would join them into one.
        is_numpy = not QUOTED.sub("", cell[1:-1]).strip()
        spelled = re.sub(r"}\r?\n\s*{", "}, {", cell)  # nor between objects, each on its own line
        parsed = [*map(literal_eval, QUOTED.findall(cell))] if is_numpy else literal_eval(spelled)
        return cast(Cell, JSON.decode(json.dumps(parsed)))
    return cell
