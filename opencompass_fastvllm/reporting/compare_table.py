"""Comparisons as text."""

from collections.abc import Iterator, Sequence

from opencompass_fastvllm.reporting.table import as_text, decimals_for
from opencompass_fastvllm.results.compare import Comparison

HEADINGS = (
    "dataset", "A", "B", "B - A", "95% interval", "p", "questions", "repeats", "gained", "lost",
    "mean tokens", "% cut",
)  # fmt: skip


def format_comparisons(a: str, b: str, found: Sequence[Comparison], notes: Sequence[str]) -> str:
    verdicts = (f"{row.name}: {verdict_of(row)}" for row in found)
    return "\n".join([format_details(a, b, found, notes), "", *verdicts])


def format_details(a: str, b: str, found: Sequence[Comparison], notes: Sequence[str]) -> str:
    table = as_text(HEADINGS, map(_cells, found), left=["dataset"])
    details = [*notes, *_unpaired(found), *_settings(found)]
    return "\n".join([f"A: {a}", f"B: {b}", table, *details])


def _cells(row: Comparison) -> list[str]:
    def both(first: float | None, second: float | None, form: str) -> str:
        return " to ".join(
            "?" if value is None else format(value, form) for value in (first, second)
        )

    form = _form(row)
    return [
        row.name,
        *(f"{row.a:{form}}", f"{row.b:{form}}", f"{row.difference:+{form}}"),
        both(row.low, row.high, f"+{form}"),
        f"{row.p:.2g}",
        str(row.questions),
        f"{row.repeats_a} and {row.repeats_b}",
        *(str(row.gained), str(row.lost)),
        both(row.tokens_a, row.tokens_b, ",.0f"),
        both(row.cut_a, row.cut_b, ".1f"),
    ]


def scores_of(row: Comparison) -> str:
    return f"A {row.a:{_form(row)}}, B {row.b:{_form(row)}}"


def _form(row: Comparison) -> str:
    return ".1f" if row.unit == "points" else f".{decimals_for([row.a, row.b])}f"


def _unpaired(found: Sequence[Comparison]) -> Iterator[str]:
    for row in found:
        if row.only_in_a or row.only_in_b:
            yield (
                f"{row.name}: {row.only_in_a} questions only in A and {row.only_in_b} only in B "
                "could not be paired, and are left out."
            )


def _settings(found: Sequence[Comparison]) -> Iterator[str]:
    if any(row.settings is None for row in found):
        yield "Settings cannot be compared where a side has no record of them."
    for change in dict.fromkeys(change for row in found for change in row.settings or ()):
        names = [row.name for row in found if change in (row.settings or ())]
        where = "" if len(names) == len(found) else f" ({', '.join(names)})"
        yield f"From A to B, {change}{where}."


def verdict_of(row: Comparison) -> str:
    form, unit = _form(row), "points" if row.unit == "points" else "in reward"
    if row.verdict != "cannot tell":
        least, most = sorted(map(abs, (row.low, row.high)))
        return f"B is {row.verdict}, by {least:{form}} to {most:{form}} {unit}."
    ways = f"{row.questions_needed:,} questions"
    if row.repeats_needed:
        ways = f"{row.repeats_needed:,} repeats, or {ways}"
    return (
        f"cannot tell. B may be {-row.low:{form}} {unit} worse, or "
        f"{row.high:{form}} better. To tell a difference of {row.sought:{form}} "
        f"would take about {ways}."
    )
