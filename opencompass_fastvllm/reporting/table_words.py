"""The figures and notes of a table of models, in the words that all of its formats share."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from opencompass_fastvllm.errors import some_of
from opencompass_fastvllm.reporting.table import decimals_for
from opencompass_fastvllm.results.model_table import Column, ModelTable

NOT_ALIKE = "†"
LONGEST_VALUE = 60
NAMES_SHOWN = 4


class ShownCell(NamedTuple):
    score: str
    interval: str = ""
    is_top: bool = False  # the best, or not to be told from it
    is_unlike: bool = False  # not run as the best one was


def shown_rows(table: ModelTable) -> list[tuple[str, list[ShownCell]]]:
    return [
        (model, [_shown(column, row) for column in table.columns])
        for row, model in enumerate(table.models)
    ]


def _shown(column: Column, row: int) -> ShownCell:
    if (cell := column.cells.get(row)) is None:
        return ShownCell("-")
    digits = decimals_for(each.score for each in column.cells.values()) if column.is_reward else 1
    interval = "" if cell.low is None else f"[{cell.low:.{digits}f}, {cell.high:.{digits}f}]"
    return ShownCell(
        f"{cell.score:.{digits}f}",
        (interval + " (partial)" * cell.is_incomplete).strip(),
        cell.standing in ("best", "tied"),
        bool(cell.differs_in),
    )


def legend(table: ModelTable, top_mark: str) -> list[str]:
    """Explain what the table shows. `top_mark` is how this format marks the best scores."""
    cells = [cell for column in table.columns for cell in column.cells.values()]
    lines = ["Brackets hold 95% intervals."]
    if any(cell.standing for cell in cells):
        lines[0] += f" {top_mark} marks the best score, and those that cannot be told from it."
    if any(cell.differs_in for cell in cells):
        lines.append(f"{NOT_ALIKE} marks a score that was not run as the column's best was.")
    if any(cell.is_incomplete for cell in cells):
        lines.append("A partial score still lacks some repeats or grades.")
    if table.average and len(table.average.cells) < len(table.models):
        lines.append("A model that lacks a score has no average.")
    if table.average and (
        rest := [column.name for column in table.benchmarks if column.name not in table.averaged]
    ):
        lines.append(f"The average is of percentages, and leaves out {', '.join(rest)}.")
    return lines


def unlike_notes(table: ModelTable) -> Iterator[str]:
    """Say once for each setting who had which value, and on which benchmarks."""
    places = defaultdict(list)
    for column in table.benchmarks:
        for setting, values in column.differences.items():
            places[setting, _who_had_what(table, values)].append(column.name)
    for (setting, words), names in places.items():
        yield f"Not run alike on {some_of(names, NAMES_SHOWN)}: {setting}: {words}."


def _who_had_what(table: ModelTable, values: Mapping[int, Any]) -> str:
    row_names, models = list(table.models), defaultdict(list)
    for row, value in values.items():
        models["not set" if value is None else str(value)].append(row_names[row])
    is_brief = all(0 < len(text) <= LONGEST_VALUE and text.isprintable() for text in models)
    return "; ".join(
        f"{text if is_brief else 'another value' if place else 'one value'} "
        f"for {some_of(names, NAMES_SHOWN)}"
        for place, (text, names) in enumerate(models.items())
    )
