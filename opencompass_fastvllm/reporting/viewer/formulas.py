"""Finds the LaTeX in a text and converts it to MathML, which a browser draws by itself."""

import re
from collections.abc import Iterable

from math_core import LatexError, LatexToMathML

# The converter recurses into braces, so this limit also protects its stack.
LONGEST_FORMULA = 4000
LONGEST_ANSWER = 200
CHINESE = r"\u3000-\u9fff\uff00-\uffef"

_CODE = r"```[^`]*(?:`(?!``)[^`]*)*```|`[^`\n]*`"
_PRICE = rf" ?[0-9][^$\\^_=\n]*(?: [A-Za-z][A-Za-z]|[{CHINESE}]|[=+*(-]\$)"
_WORDS = rf"(?= [^$\\^_=\n]*\$)[^$]*(?:[A-Za-z]{{3}}|[{CHINESE}])"
_INLINE = r"[^$\\\n]*(?:\\[^\n][^$\\\n]*)*"
_BRACES = r"\{[^{}]*(?:" * 5 + r"\{[^{}]*\}" + r"[^{}]*)*\}" * 5
# The page finds the formulas again with this pattern, so it must mean the same in JavaScript.
FORMULA = re.compile(
    "|".join((
        # These match only so that nothing inside them is taken for a formula.
        _CODE, r"\\[\\$]",
        r"\\\([^\\]*(?:\\[^()][^\\]*)*\\\)",
        r"\\\[[^\\]*(?:\\[^\[\]][^\\]*)*\\\]",
        r"\$\$[^$\\]*(?:\\[\s\S][^$\\]*)*\$\$",
        # What lies between two prices has words or a space at one end, and a number follows it.
        rf"\$(?<![0-9A-Za-z]\$)(?!{_PRICE}|{_WORDS})"
        rf"(?:(?![ $]){_INLINE}(?<![ /])\$| {_INLINE}(?<= )\$(?! [0-9]))(?![0-9])",
        rf"\\boxed{_BRACES}",
        r"\\begin\{(?:align|equation|gather)\*?\}[^\\]*"
        r"(?:\\(?!(?:begin|end)\{(?:align|equation|gather)\*?\})[^\\]*)*\\end\{[a-z*]+\}",
    ))
)  # fmt: skip
# Whether each opening starts a formula on a line of its own, and the length of its delimiters.
OPENINGS = {
    r"\(": (False, 2), r"\[": (True, 2), "$$": (True, 2), r"\bo": (False, 0), r"\be": (True, 0),
    "$": (False, 1),
}  # fmt: skip
# Commands that the converter lacks.
SYNONYMS = {
    "dotsb": r"\cdots", "dotsm": r"\cdots", "mbox": r"\text{#1}", "textnormal": r"\text{#1}",
}  # fmt: skip
# A macro of the model's could expand to any size, or make one symbol look like another.
DEFINITION = re.compile(r"\\(?:[egx]?def|let|[a-z]*command)(?![a-z])")


def as_formula(answer: str | None) -> str:
    """Put delimiters around a short answer that is bare LaTeX. Any other gives no text."""
    is_latex = answer and len(answer) <= LONGEST_ANSWER and ("\\" in answer or "^" in answer)
    return rf"\({answer}\)" if is_latex else ""


def formulas_in(texts: Iterable[str]) -> dict[str, str]:
    """Return the MathML for each formula, by its source. One that is not valid is left out."""
    converter = LatexToMathML(macros=SYNONYMS, fancy_error=False, allow_unreliable_rendering=True)
    found = {}
    for source in dict.fromkeys(source for text in texts for source in FORMULA.findall(text)):
        opening = OPENINGS.get(source[:2]) or OPENINGS.get(source[:3]) or OPENINGS.get(source[0])
        if opening and len(source) <= LONGEST_FORMULA and not DEFINITION.search(source):
            display, cut = opening
            latex = source[cut : len(source) - cut]
            if "%" in latex:  # A model means a percentage, and LaTeX would drop what follows.
                latex = re.sub(r"\\?%", r"\\%", latex)
            try:
                found[source] = converter.convert_with_local_state(latex, displaystyle=display)
            except (LatexError, UnicodeError):
                continue
    return found
