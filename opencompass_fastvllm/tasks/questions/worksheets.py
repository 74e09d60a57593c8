"""Read the worksheets of an xlsx file as they look on the screen."""

import re
from collections.abc import Iterator
from datetime import date, time, timedelta
from itertools import groupby
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.tasks.questions.cells import (
    MAX_BYTES,
    PICTURE,
    Candidate,
    Cell,
    Row,
    Unreadable,
    filled,
)

SCRIPT_SIGNS = {"superscript": "^", "subscript": "_"}
Grid = dict[int, dict[int, Cell]]  # by row and then column, both counted from 1


def worksheets(path: Path) -> list[Candidate]:
    import openpyxl

    try:
        with ZipFile(path) as archive:
            size = sum(part.file_size for part in archive.infolist() if ".xml" in part.filename)
        if size > MAX_BYTES:
            raise ConfigError(f"{path} is over {MAX_BYTES >> 20} MiB once unpacked. Split it.")
        with path.open("rb") as file:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, rich_text=True)
            grids = {sheet.title: _grid(sheet) for sheet in book.worksheets}
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(f"{path} is not a valid xlsx file ({error}). Save it again.") from None
    return [Candidate(_rows(f"{path}, {title}", grid)) for title, grid in grids.items()]


def _rows(name: str, grid: Grid) -> Iterator[Row]:
    for number in sorted(grid):
        cells = sorted(grid.pop(number).items())
        yield Row(f"{name} row {number}", {column - 1: cell for column, cell in cells})


def _grid(sheet: Any) -> Grid:
    # openpyxl's public readers make a cell for every place up to the farthest one that was ever
    # formatted. Its parser yields only the cells that the file holds.
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

    class Parser(WorkSheetParser):  # type: ignore[misc]
        def parse_cell(self, element: Any) -> Any:
            cell, formula = super().parse_cell(element), element.findtext(FORMULA_TAG)
            # A script saves a formula, or a text that begins with "=", without its value.
            if formula and cell["value"] is None and element.get("t") != "str":
                cell |= {"value": f"={formula}", "data_type": "f"}
            return cell

    book, grid = sheet.parent, Grid()
    with sheet._get_source() as source:
        formats = (book.epoch, book._date_formats, book._timedelta_formats)
        parser = Parser(source, sheet._shared_strings, True, *formats, rich_text=True)
        for number, row in parser.parse():
            cells = (ReadOnlyCell(sheet, **cell) for cell in row if cell["value"] is not None)
            if kept := filled((cell.column, _as_shown(cell)) for cell in cells):
                grid[number] = kept
    # A cell that is merged downwards, such as a passage beside its questions, is in each row.
    last_row = max(grid, default=0)
    for merged in parser.merged_cells.mergeCell if parser.merged_cells else ():
        if cell := grid.get(merged.min_row, {}).get(merged.min_col):
            for number in range(merged.min_row, min(merged.max_row, last_row) + 1):
                grid.get(number, {})[merged.min_col] = cell
    for number, column in _pictures(sheet):
        grid.get(number, {})[column] = PICTURE
    return grid


def _pictures(sheet: Any) -> Iterator[tuple[int, int]]:
    """Yield the row and column under the top left corner of each picture."""
    from openpyxl.drawing.spreadsheet_drawing import SpreadsheetDrawing
    from openpyxl.packaging.relationship import get_dependents, get_rels_path
    from openpyxl.reader.drawings import find_images

    archive, relations = sheet.parent._archive, get_rels_path(sheet._worksheet_path)
    if relations in archive.namelist():
        for drawing in get_dependents(archive, relations).find(SpreadsheetDrawing._rel_type):
            for image in find_images(archive, drawing.target)[1]:
                if corner := getattr(image.anchor, "_from", None):
                    yield corner.row + 1, corner.col + 1


def _as_shown(cell: Any) -> Cell:
    value, form = cell.value, cell.number_format
    if isinstance(value, date | time | timedelta):
        cause = f"the spreadsheet made it a date or time ({value}); format it as text"
        return Unreadable(cause, str(value).removesuffix(" 00:00:00"))
    if cell.data_type == "f":
        return Unreadable(f"{value} is a formula with no saved value; save it in Excel", value)
    if cell.data_type == "e":
        return Unreadable(f"it is the error {value}", value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        text = _with_scripts(value) if isinstance(value, list) else str(value)
        # WPS keeps a picture in a cell as this formula. Excel escapes a carriage return.
        return PICTURE if text.startswith("=DISPIMG(") else text.replace("_x000D_", "")
    if abs(value) >= 1e15 and not f"{value:.14e}".partition("e")[0].endswith("000"):
        cause = "the spreadsheet kept only 15 of its digits; format it as text, and type it again"
        return Unreadable(cause, f"{value:.0f}")
    if form.endswith("%"):
        return f"{100 * value:.13g}%"
    if re.fullmatch("00+", form) and value == int(value):
        return f"{int(value):0{len(form)}}"
    return str(value) if isinstance(value, int) else f"{value:.15g}"


def _with_scripts(runs: list[Any]) -> str:
    """Write rich text's superscripts and subscripts as in `2^10`, `x^{n+1}` and `H_2O`."""

    def sign_of(run: Any) -> str:
        return "" if isinstance(run, str) else SCRIPT_SIGNS.get(run.font.vertAlign, "")

    text = ""
    for sign, group in reversed([(sign, list(group)) for sign, group in groupby(runs, sign_of)]):
        part = "".join(map(str, group))
        if sign and (script := part.strip()):
            is_plain = script.isdecimal() and not text[:1].isdecimal()
            part = part.replace(script, sign + (script if is_plain else f"{{{script}}}"))
        text = part + text
    return text
