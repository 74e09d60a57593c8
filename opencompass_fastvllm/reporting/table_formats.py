"""Writes a table of models as text, Markdown, LaTeX or CSV. Any name stays text in each."""

import csv
import io
import re
from collections.abc import Callable
from typing import Any

from opencompass_fastvllm.reporting.csv_cells import never_a_formula
from opencompass_fastvllm.reporting.table import as_text
from opencompass_fastvllm.reporting.table_words import (
    NOT_ALIKE,
    ShownCell,
    legend,
    shown_rows,
    unlike_notes,
)
from opencompass_fastvllm.results.model_table import Column, ModelTable

CONTROL_CHARACTERS = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
# Beside markup, these would start a formula, an emoji or a link on GitHub.
MARKDOWN_SPECIALS = re.compile(r"[\\`*_\[\]<>|&~$@]|:(?=\S)|(?<=www)\.", re.IGNORECASE)
LATEX_SPECIALS = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # or `\\` would take them
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        NOT_ALIKE: r"\dag{}",
    }
)
CELL_KEYS = ("score", "low", "high", "standing", "partial", "differs_in")


def one_line(text: str) -> str:
    return CONTROL_CHARACTERS.sub(" ", text)


def as_plain_text(table: ModelTable) -> str:
    def written(cell: ShownCell) -> str:
        marks = "*" * cell.is_top + NOT_ALIKE * cell.is_unlike
        return f"{cell.score:>5}{marks:2} {cell.interval}"

    headings = [one_line(name) for name in _headings(table)]
    rows = ([one_line(model), *map(written, cells)] for model, cells in shown_rows(table))
    notes = map(one_line, [*legend(table, "*"), *unlike_notes(table)])
    return "\n".join([as_text(headings, rows, left=headings), *notes])


def as_markdown(table: ModelTable) -> str:
    def escaped(text: str) -> str:
        return MARKDOWN_SPECIALS.sub(r"\\\g<0>", one_line(text))

    def written(cell: ShownCell) -> str:
        score = f"**{cell.score}**" if cell.is_top else cell.score
        return f"{score} {cell.interval}{f' {NOT_ALIKE}' * cell.is_unlike}".strip()

    rows = [
        list(map(escaped, _headings(table))),
        [":--", *["--:"] * len(table.columns)],
        *([escaped(model), *map(written, cells)] for model, cells in shown_rows(table)),
    ]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    notes = [f"- {escaped(note)}" for note in [*legend(table, "Bold"), *unlike_notes(table)]]
    return "\n".join([*lines, "", *notes])


def as_latex(table: ModelTable) -> str:
    """Write a table that needs no package. What differs between the runs is in comments."""

    def escaped(text: str) -> str:
        return re.sub(r"([-',])(?=\1)", r"\1{}", one_line(text).translate(LATEX_SPECIALS))

    def written(cell: ShownCell) -> str:
        score = rf"\textbf{{{cell.score}}}" if cell.is_top else cell.score
        score += r"$^\dagger$" * cell.is_unlike
        text = rf"{score} {{\scriptsize {cell.interval}}}" if cell.interval else score
        return re.sub(r"-(?=\d)", "$-$", text)

    heading, *rows = (
        " & ".join(row) + r" \\"
        for row in [
            list(map(escaped, _headings(table))),
            *([escaped(model), *map(written, cells)] for model, cells in shown_rows(table)),
        ]
    )
    return "\n".join(
        [
            *(
                r"\begin{table}",
                r"\centering",
                rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}",
            ),
            *(r"\hline", heading, r"\hline", *rows, r"\hline", r"\end{tabular}"),
            rf"\caption{{{escaped(' '.join(legend(table, 'Bold')))}}}",
            r"\end{table}",
            *(f"% {one_line(note)}" for note in unlike_notes(table)),
        ]
    )


def as_csv(table: ModelTable) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    headings = [
        column.name if key == "score" else f"{column.name} {key}"
        for column in table.columns
        for key in CELL_KEYS
    ]
    writer.writerow(never_a_formula(one_line(name)) for name in ["model", *headings])
    for row, model in enumerate(table.models):
        values = (value for column in table.columns for value in _fields(column, row).values())
        cells = ["; ".join(value) if isinstance(value, list) else value for value in values]
        writer.writerow(map(never_a_formula, [one_line(model), *cells]))
    written = text.getvalue().removesuffix("\n")
    return written if written.isascii() else f"\ufeff{written}"  # Excel needs it to read UTF-8


def as_records(table: ModelTable) -> list[dict[str, Any]]:
    """Return each cell for JSON. The average's `benchmark` is None, which no name can be."""
    return [
        {"model": model, "benchmark": None if column is table.average else column.name}
        | _fields(column, row)
        for row, model in enumerate(table.models)
        for column in table.columns
    ]


def _fields(column: Column, row: int) -> dict[str, Any]:
    if (cell := column.cells.get(row)) is None:
        return dict.fromkeys(CELL_KEYS)
    digits = 6 if column.is_reward else 2
    figures = (value and round(value, digits) for value in (cell.score, cell.low, cell.high))
    values = (*figures, cell.standing, cell.is_incomplete, list(cell.differs_in))
    return dict(zip(CELL_KEYS, values, strict=True))


def _headings(table: ModelTable) -> list[str]:
    return ["model", *(column.name for column in table.columns)]


FORMATS: dict[str, Callable[[ModelTable], str]] = {
    "text": as_plain_text,
    "markdown": as_markdown,
    "latex": as_latex,
    "csv": as_csv,
}
