"""A user's prompt template, in which `{column}` stands beside the braces of LaTeX and JSON."""

import json
import re
from collections.abc import Callable, Collection

PARTS = re.compile(
    r"\{\{(?P<escaped>[^{}]*)\}\}"
    # The arguments of a LaTeX command, as in \boxed{answer} or \frac{A}{B}.
    r"|\\[a-zA-Z]+(?:\{[^{}]*\})+"
    r"|(?P<script>[_^])?\{(?P<name>[^{}\n]+)\}"
)
LOOKS_LIKE_A_COLUMN = re.compile(r"[^\W\d][\w.]*")
N_COMMANDS = (
    "abla", "atural", "e", "eg", "eq", "ewline", "exists", "geq", "gtr", "i", "leq", "less", "mid",
    "oindent", "ot", "otin", "parallel", "subseteq", "u",
)  # fmt: skip
TYPED_LINE_BREAK = re.compile(rf"\\n(?!(?:{'|'.join(N_COMMANDS)})(?![a-zA-Z]))")


def with_line_breaks(typed: str) -> str:
    """Read `\\n` in a one-line flag as a line break, unless it begins a command such as `\\neq`."""
    return typed if "\n" in typed else TYPED_LINE_BREAK.sub("\n", typed)


def fill(template: str, value_of: Callable[[str], object]) -> str:
    """Fill in each column, in one pass, so that the braces in a value stay as they are.

    `value_of` raises KeyError for a name that is no column, which then stays in the text.
    """

    def replacement(found: re.Match[str]) -> str:
        if found["escaped"] is not None:
            return f"{{{found['escaped']}}}"
        try:
            return (found["script"] or "") + _as_text(value_of(found["name"] or ""))
        except KeyError:
            return found[0]

    return PARTS.sub(lambda found: replacement(found) if found.lastgroup else found[0], template)


def names_in(template: str, columns: Collection[str]) -> list[str]:
    """Return the columns that a template names, and what seems to be meant as one."""
    return [
        name
        for found in PARTS.finditer(template)
        if (name := found["name"])
        and (name in columns or (not found["script"] and LOOKS_LIKE_A_COLUMN.fullmatch(name)))
    ]


def _as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, default=str)
