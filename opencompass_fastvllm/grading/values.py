"""Finds the numbers and formulas in prose, whether they are in LaTeX or in plain text."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from opencompass_fastvllm.grading.chemistry import IN_PROSE

FORMULA = re.compile(
    r"\$\$(.{1,1500}?)\$\$|\\\[(.{1,1500}?)\\\]|\\\((.{1,1500}?)\\\)"
    r"|(\\begin\{(?P<kind>align|equation|eqnarray|[pb]matrix).{1,1500}?\\end\{(?P=kind)[a-z*]*\})"
    r"|(?<![\\\d])\$(?P<inline>(?:\\.|[^$\\\n]){1,400}?)\$(?!\d)",
    re.DOTALL,
)
# Two prices in a sentence look like the ends of a formula.
BETWEEN_PRICES = re.compile(r"\d[^\\{}]*(?:[a-z]{3} | [a-z]{2,}|[一-鿿]|\*\*|[-+=(/*] ?$)")
NUMBER = r"(?:\d{1,3}(?:(?:,|\{,\}|,\\!| )\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+"
BRACED = r"\{(?:[^{}\n]|\{(?:[^{}\n]|\{[^{}\n]*\})*\})*\}"
PIECE = re.compile(
    rf"(?P<number>{NUMBER})|(?P<unit>\\text{BRACED})|(?P<command>\\[a-zA-Z]+(?:{BRACED}){{0,2}}|[√∛π∞½⅓⅔¼¾]"
    r"|(?<![A-Za-z])(?:sqrt|pi|sin|cos|tan|log|ln|exp)(?![A-Za-z]))"
    rf"|(?P<substance>{IN_PROSE})"
    r"|(?P<product>(?<=\d)(?:[abcxyz]{2,3}|mn|pq)\b)"
    r"|(?P<word>[A-Za-z]{2,}|['\u2019][a-z]+|\*\*)|(?P<letter>[A-Za-z\u03b1-\u03c9])"
    r"|(?P<open>[(\[{])|(?P<close>[])}])|(?P<suffix>\\?%|[°²³⁰¹⁴-⁹⁻]|(?<=\d)!(?=\.| ?[=/*]))"
    r"|(?P<operator>[-+\u2212–*/×÷·^_=≈<>≤≥≠±\u222a∈]|(?<=\d):(?=\d))|(?P<currency>\\?\$|[€£¥₹])"
    r"|(?P<comma>,)|(?P<space> )|(?P<other>.)",
    re.DOTALL,
)
OPERANDS = ("number", "command", "letter", "close", "suffix", "unit", "product", "substance")


class Value(NamedTuple):
    start: int
    end: int
    text: str


def find_values(text: str) -> list[Value]:
    values: list[Value] = []
    reached = position = 0
    while formula := FORMULA.search(text, position):
        content = formula[formula.lastindex or 0].strip()
        if formula["inline"] and BETWEEN_PRICES.match(content):
            position = formula.start() + 1
            continue
        values += _plain_values(text, reached, formula.start())
        values.append(Value(*formula.span(), content.rstrip(".,")))
        reached = position = formula.end()
    return [*values, *_plain_values(text, reached, len(text))]


def _plain_values(text: str, start: int, end: int) -> Iterator[Value]:
    run: list[re.Match[str]] = []
    depth = 0
    spaced = False
    for piece in PIECE.finditer(text, start, end):
        kind = piece.lastgroup
        if kind == "space":
            spaced = True
            continue
        starts_new_value = (
            spaced
            and run
            and run[-1].lastgroup in OPERANDS
            and kind in ("number", "letter", "open", "currency")
            and run[-1].lastgroup != "command"
            and not (
                kind == "number" and re.match(r"\d+/\d", text[piece.start() : piece.end() + 2])
            )
            and not _multiplies(text, piece)
            and not (run[-1][0] == "x" and _multiplies(text, run[-1]))
        )
        ends = kind in ("word", "other") or (kind in ("comma", "close") and not depth)
        if ends or starts_new_value:
            yield from _trimmed(text, run)
            run, depth = [], 0
        if not ends:
            run.append(piece)
            depth += (kind == "open") - (kind == "close")
        spaced = False
    yield from _trimmed(text, run)


def _trimmed(text: str, run: list[re.Match[str]]) -> Iterator[Value]:
    """Yield the run as a value, without any bullet, bracket or operator of the prose around it."""
    kinds = [piece.lastgroup for piece in run]
    first, last = 0, len(run) - 1
    unclosed = kinds.count("open") - kinds.count("close")
    while first <= last and (
        kinds[first] in ("operator", "comma", "suffix") or (kinds[first] == "open" and unclosed > 0)
    ):
        piece = run[first]
        is_sign = (
            piece[0] in "-\N{MINUS SIGN}–±" and not text[piece.end() : piece.end() + 1].isspace()
        )
        if is_sign and not re.match("[A-Za-z]", text[piece.start() - 1 : piece.start()]):
            break
        unclosed -= kinds[first] == "open"
        first += 1
    while first <= last and kinds[last] not in OPERANDS:
        last -= 1
    kept = kinds[first : last + 1]
    is_formula = "operator" in kept and kept.count("letter") > 1
    if is_formula or {"number", "command", "substance"} & {*kept}:
        start, end = run[first].start(), run[last].end()
        yield Value(start, end, text[start:end])


def _multiplies(text: str, piece: re.Match[str]) -> bool:
    return piece[0] == "x" and bool(re.match(r" [$\d(]", text[piece.end() : piece.end() + 2]))
