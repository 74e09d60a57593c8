"""Normalises the notation of an answer, and splits the answer into its parts."""

import re
import unicodedata
from typing import Any, NamedTuple

from opencompass_fastvllm.grading.units import UNITS, symbol_of

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen twenty"
)
NUMBER_WORDS = {word: str(number) for number, word in enumerate(_SMALL.split())}
SUBUNITS = {
    ("hour", "minute"): 60,
    ("minute", "second"): 60,
    ("day", "hour"): 24,
    ("week", "day"): 7,
    ("year", "month"): 12,
    ("feet", "inch"): 12,
    ("foot", "inch"): 12,
    ("pound", "ounce"): 16,
    ("dollar", "cent"): 100,
}
COMMANDS = {
    "\N{GREEK SMALL LETTER PI}": "pi",
    "\N{GREEK SMALL LETTER ALPHA}": "alpha",
    "\N{GREEK SMALL LETTER BETA}": "beta",
    "\N{GREEK SMALL LETTER THETA}": "theta",
    "\N{GREEK SMALL LETTER LAMDA}": "lambda",
    "\N{GREEK SMALL LETTER OMEGA}": "omega",
    "\N{UNION}": "cup",
    "∞": "infty",
    "∈": "in",
    "≤": "le",
    "⩽": "le",
    "≥": "ge",
    "⩾": "ge",
    "≠": "ne",
    "±": "pm",
    "∓": "mp",
    "≈": "approx",
    "×": "times",
    "·": "cdot",
    "⋅": "cdot",
    "÷": "div",
    "∅": "emptyset",
}
CHARACTERS = str.maketrans(
    {symbol: rf"\{name} " for symbol, name in COMMANDS.items()}
    | {"\N{MINUS SIGN}": "-", "–": "-", "\N{SMALL HYPHEN-MINUS}": "-", "、": ","}
    | {
        "\N{MICRO SIGN}": "μ",
        "\N{OHM SIGN}": "Ω",
        "℃": "°C",
        "℉": "°F",
        "￥": "",
        "【": "[",
        "】": "]",
    }
    | {"。": "", "或": " or ", "和": " and ", "~": " "}
    | {"½": r"\frac{1}{2}", "⅓": r"\frac{1}{3}", "⅔": r"\frac{2}{3}"}
    | {"¼": r"\frac{1}{4}", "¾": r"\frac{3}{4}", "⟨": "(", "⟩": ")"}
)
FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x3000: ord(" ")}
SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "0123456789-+")
SUBSCRIPTS = str.maketrans("₀₁₂₃₄₅₆₇₈₉", "0123456789")
BRACKETED = r"\(((?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)"
# How Python, NumPy and SymPy write what LaTeX writes otherwise.
CODE = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^`+|`+$", ""),
        (r"(?<=\d)_(?=\d{3}(?!\d))", ""),
        (r"^\(?(-?[\d.]+ ?[-+] ?[\d.]+)j\)?$", r"\1i"),
        (r"\b(?:np|numpy|math|sympy|sp)\.log\(", "ln("),
        (r"\b(?:np|numpy|math|sympy|sp)\.(?=[A-Za-z])", ""),
        (r"^(-?[\d.]+)[eE]\+?(-?\d+) (?=[A-Za-z\\])", r"\1 \\times 10^{\2} "),
        (rf"^array{BRACKETED}$", r"\1"),
        (r"(?<=\d)\.(?= ?[*/)]|[-+]|[eE][-+]?\d)", ""),
        (r"\b(?:Rational|Fraction)\((-?\d+), ?(\d+)\)", r"\\frac{\1}{\2}"),
        (r"(?<![A-Za-z\\])a(?:rc)?(sin|cos|tan)(?=\()", r"\\arc\1"),
        (r"(?<![A-Za-z\\])(sinh|cosh|tanh|cot|sec|csc)(?=\()", r"\\\1"),
        (r"(?<![A-Za-z\\])log(2|10)(?=\()", r"\\log_{\1}"),
        (rf"(?<![A-Za-z\\])exp{BRACKETED}", r"e^{\1}"),
        (rf"\b[aA]bs{BRACKETED}", r"|\1|"),
        (rf"\bfactorial{BRACKETED}", r"(\1)!"),
        (rf"(?:(?<=\S) ?\*\* ?|\^){BRACKETED}", r"^{\1}"),
        (r"(?<=[\w)]) ?\*\* ?(-?\d+(?:\.\d+)?)", r"^{\1}"),
        (
            r"(?<![\w.])(\d+(?:\.\d+)?)[eE]\+?(-?\d+)(?= ?[*/,)\]])",
            r"{\1 \\times 10^{\2}}",
        ),
    )
]
POWER = r"\^(?:\{-?\d\}|-?\d)"


def _powers_out(unit: re.Match[str]) -> str:
    text = re.sub(POWER, lambda power: rf"}}^{{{power[0].strip('^{}')}}}\text{{", unit[0])
    return text.removesuffix(r"\text{}")


REWRITES: list[tuple[re.Pattern[str], Any]] = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\\(?:left|right)(?![a-z])\.?|\\[bB]igg?[lr]?(?![a-z])|\\displaystyle|\\rm\b", ""),
        (r"(?<=\d)(?:,\\! ?|\{,\}|\\,|\\? )(?=\d{3}(?![\d/]))|\\!", ""),
        (r"(?<!\\)\\[][()]|\\?\$|[€£¥₹]|^\*\*|\*\*$", ""),
        (r"(?<!\\)\\[ ,;:]|\\q?quad|\s", " "),
        (r"\\(?:begin|end)\{(?:align|equation|eqnarray|gather)[a-z]*\*?\}|&(?= ?=)|(?<==) ?&", ""),
        (r"\\\\ *(?==)|\\\\ *$", ""),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\\(le|ge|ne)q(?:slant)?(?![a-z])", r"\\\1 "),
        (r"<=", r"\\le "),
        (r">=", r"\\ge "),
        (r"\\lt(?![a-z])", "<"),
        (r"\\gt(?![a-z])", ">"),
        (r"\\langle", "("),
        (r"\\rangle", ")"),
        (r"\\varnothing", r"\\emptyset"),
        (r"\\(?:mathbf|boldsymbol|bm|textbf)\{([^{}]*\d[^{}]*)\}", r"\1"),
        (r"\\(?:text(?:bf|it|rm|normal)|mbox|mathrm) ?\{", r"\\text{"),
        (r"\\text\{ ?° ?([CF]) ?\}", r" \\text{\1}"),
        (r"(?:\^ ?\{? ?\\circ\}?|°) ?(?:\\text\{ ?([CF])\}|([CF])\b)", r" \\text{\1\2}"),
        (r"(?<=[\d}]) ?\\mu ?\\text\{ ?", r" \\text{μ"),
        (r"(?<=\d) ?(?:\\text\{ ?([kMm]) ?\}|([kM]))? ?\\Omega$", r" \1\2Ω"),
        (r"(?<=.)\\frac\{(\\text\{[^{}]*\})\}\{(\\text\{[^{}]*\}(?:\^\{?\d\}?)?)\}$", r"\1/\2"),
        (r"(?<=\d)(?:\^\{\\text\{(?:st|nd|rd|th)\}\}|(?:st|nd|rd|th)\b)", ""),
        (r"\\text\{ ?([eid]) ?\}", r"\1"),
        # Powers move out of a unit's \text, as in J s^{-1}.
        (
            rf"(?<=[\d}} ])\\text\{{(?=[ /]*(?:{'|'.join(UNITS)})\b)(?:[^{{}}\d]|{POWER})+\}}",
            _powers_out,
        ),
        (r"\\text\{([^{}]*(?:\d|\band\b|\bor\b|,)[^{}]*)\}", r" \1 "),
        (r"\^ ?\{? ?\\circ(?:(?<=\{\\circ)\})?|°|\\degree", ""),
        (r"(?<!\\)%|\\text\{ ?percent ?\}|\bpercent\b", r"\\%"),
        (r"(?<![A-Za-z\\])(pi|sin|cos|tan|log|ln)(?![A-Za-z])", r"\\\1 "),
        (r"(?<![A-Za-z\\])(?:infinity|inf)\b", r"\\infty"),
        (r"\+ ?\\infty", r"\\infty"),
        (r"\\mathbb\{R\}|^(?:\\text\{)?[Aa]ll real numbers\}?$", r"(-\\infty, \\infty)"),
        (r"(?:√|(?<![A-Za-z])\\?sqrt) ?\(((?:[^()]|\([^()]*\))*)\)", r"\\sqrt{\1}"),
        (r"(?:√|(?<![A-Za-z\\])sqrt) ?(\d+(?:\.\d+)?|[a-z])", r"\\sqrt{\1}"),
        (r"√", r"\\sqrt"),
        (r"∛ ?(\d+)", r"\\sqrt[3]{\1}"),
        (r"\*\*", "^"),
        (r"(?<=\d) ?(?:squared|\\text\{ ?squared\})$", "^2"),
        (r"(?<=\d) ?(?:cubed|\\text\{ ?cubed\})$", "^3"),
        (r"\^(-\d+|\d{2,})", r"^{\1}"),
        (r"(?<=\d) x (?=\d)", r" \\times "),
        (r"^(-?[\d.]+)[eE]\+?(-?\d+)$", r"\1 \\times 10^{\2}"),
        (r"^(-?\d+) (\d+)/(\d+)$", r"\1\\frac{\2}{\3}"),
        (r"(?i)(?<![a-z])a\.m\b\.?|(?<=:\d\d) ?am\b", " am"),
        (r"(?i)(?<![a-z])p\.m\b\.?|(?<=:\d\d) ?pm\b", " pm"),
        (r" !=", r" \\ne "),
        (r" \(\)$", ""),  # what is left of "7 ($)"
        (r" +", " "),
    )
]
# The dollar sign is dropped, so "$18 profit" needs the word to agree with "18 dollars".
PRICE = re.compile(
    r"^\\?\$[\d,.]+(?!.*(?:\$|dollar|USD|illion|thousand))(?= ?\\text\{ ?[a-z]| [a-z]{3})"
)
MEASURE_WORDS = "个只本条张辆棵支枝朵头匹件块根颗粒台箱袋瓶盒双间名位种次份把片道艘架座"
CHINESE_DIGITS = dict(zip("零一二三四五六七八九两", (*range(10), 2), strict=True))
CHINESE_PLACES = {"十": 10, "百": 100, "千": 1000}
# Only a whole answer, perhaps with its unit, since 三角形 and 一样 are no numbers.
CHINESE_NUMBER = re.compile(
    r"^(?:\\text\{)?(?=[零一二两三四五六七八九十])(?P<number>(?:[一二两三四五六七八九]千零?)?"
    r"(?:[一二两三四五六七八九]百零?)?(?:[一二三四五六七八九]?十)?(?:(?<![百千])[零一二两三四五六七八九])?)"
    rf"(?P<unit>[{MEASURE_WORDS}人折倍岁天年元米]?)\}}?$"
)
VECTOR = re.compile(r"\\begin\{[pb]matrix\}((?:(?!\\begin).)*?)\\end\{[pb]matrix\}")
THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!\d|,\d)")
SET_BUILDER = re.compile(r"\\?\{ ?[a-z](?: ?\\in[^|:]{1,25}?)? ?(?:\||:|\\mid) ?(.+?)\\?\}")
SEPARATOR = r"(?:[,;] ?)?(?<![A-Za-z])(?:and|or)(?![A-Za-z])|[,;]"
# Outside \text, other units of one or two letters are read as variables.
SHORT_UNITS = "mm|cm|km|mg|kg|ml|in|ft|yd|mi|lb|oz|hr|am|pm"
AFTER_NUMBERS = (
    r"[dnu]m|[mn]s|m[LWVAM]|[kM][JWVN]|[KMGTd]B|Pa|Hz|eV|Nm|AU|ly"
    r"|[KCM][gGmML]|[SR][td]|sq"
)
LONG_UNITS = "|".join(name for name in UNITS if len(name) > 2 and name.isascii())
TRAILING_WORDS = re.compile(
    r"(?:\\text\{[^{}]*\}|(?<=[ /])[A-Za-z]{3,}(?:-[a-z]{3,})?\b"
    r"|[一-鿿]+|μ[A-Za-z]{1,3}\b|[kMm]?Ω|Å"
    rf"|(?<=[\d /(])(?:{SHORT_UNITS}|{LONG_UNITS})s?(?:(?<=m)[23])?\b"
    rf"|(?:(?<=[\d}}a-z] )|(?<=/)|(?<=\d\d)|(?<=\d)(?![dnm][ms]))(?:{AFTER_NUMBERS})\b"
    r"|(?:(?<=\d )|(?<=\d\d)|(?<=/)|(?<=10\^\{\d\} )|(?<=10\^\{[-\d]\d\} )|(?<=10\^\{-\d\d\} ))"
    r"[mgshLNJVWK](?:(?<=m)[23])?\b|(?<=\d )[AM]\b"
    r"|(?<=[A-Za-z] )(?:[mgsLK](?=\^\{?-)|(?:an?|of)(?= [a-z]{3}))|(?<=\d [NJ] )[ms]\b)"
    r"(?: ?\^\{?-?\d\}?)?(?: ?(?:/|\\cdot))? ?"
)
BRACKETED_WORDS = re.compile(
    r"(?<=[\d}%]) ?(?:\\text\{ ?)?\((?:\\text\{)?((?:[^\W\d_]|[ /'.]|\^\{?\d\}?)+)\}?\)\}?"
    r"(?=[,;]|$)"
)
COMPOUND_UNIT = re.compile(
    r"(?<=[\d}] )(?=.{0,30}(?:\\cdot|/ ?\())(?:\\text\{)?[A-Za-zμΩ]"
    r"(?:[A-Za-zμΩ /(){}]|\\cdot|\\text|\^\{?-?\d){1,60}$"
)
# Letters that are customarily multiplied. Other runs of letters are words, or names of points.
PRODUCT = re.compile(r"[A-Za-z]|[abcxyz]{2,3}|[b-df-hj-np-tv-z]{2,3}|[uvw]{2,3}")


class Quantity(NamedTuple):
    value: str
    words: str  # the unit, or what is counted


def half_width(text: str) -> str:
    """Replace full-width letters, digits and signs. Unicode's NFKC would also turn 2³ into 23."""
    return text.translate(FULL_WIDTH)


def normalise(text: str) -> str:
    text = re.sub("[⁰¹²³⁴-⁹⁻⁺]+", lambda run: f"^{{{run[0].translate(SUPERSCRIPTS)}}}", text)
    text = re.sub("[₀-₉]+", lambda run: f"_{{{run[0].translate(SUBSCRIPTS)}}}", text)
    text = re.sub("[㎀-㏟]", lambda unit: f" {unicodedata.normalize('NFKC', unit[0])}", text)
    text = half_width(text.replace("～", "-")).translate(CHARACTERS).strip()
    text = CHINESE_NUMBER.sub(_in_digits, text)
    text = PRICE.sub(r"\g<0> \\text{dollars}", text)
    for pattern, replacement in (*CODE, *REWRITES):
        text = pattern.sub(replacement, text)
    text = COMPOUND_UNIT.sub(_each_unit_as_text, text)
    text = BRACKETED_WORDS.sub(_without_brackets, text)
    text = VECTOR.sub(_as_tuple, text).strip().rstrip(". ")
    if not re.search(r"[(\[]|\\\{", text):
        text = THOUSANDS.sub(lambda number: number[0].replace(",", ""), text)
    if condition := SET_BUILDER.fullmatch(text):
        text = condition[1]
    return text.strip()


def split(text: str, separator: str) -> list[str]:
    """Split the text at the separators that are outside all brackets."""
    parts, start, depth = [], 0, 0
    for found in re.finditer(rf"([(\[{{]|\\begin)|([])}}]|\\end)|{separator}", text):
        depth += bool(found[1]) - bool(found[2])
        if not (found[1] or found[2] or depth):
            parts.append(text[start : found.start()])
            start = found.end()
    return [part.strip() for part in [*parts, text[start:]] if part.strip()]


def listed(text: str) -> list[str]:
    """Return the items of a list, expanding each ± into both signs."""
    parts: list[str] = []
    for part in split(text, SEPARATOR):
        plus = re.sub(r"\\mp\b", "-", re.sub(r"\\pm(?![a-z])", "+", part))
        minus = re.sub(r"\\mp\b", "+", re.sub(r"\\pm(?![a-z])", "-", part))
        parts += dict.fromkeys([plus, minus])
    return parts


def enclosed(text: str) -> tuple[str, str]:
    """Return the brackets around a whole set, tuple or interval, and their content."""
    found = re.fullmatch(r"(\\?\{|[(\[])(.*?)(\\?\}|[])])", text)
    if not found:
        return "", text
    depth = 0
    for character in found[2]:
        depth += (character in "([{") - (character in ")]}")
        if depth < 0:
            return "", text
    if "{" not in found[1] and len(split(found[2], ",")) < 2:
        return "", text
    return found[1][-1] + found[3][-1], found[2].strip()


def quantity(text: str) -> Quantity:
    """Split the text into a value and the unit or other words that follow it."""
    start = len(text)
    for found in reversed(list(TRAILING_WORDS.finditer(text))):
        if found.end() < start or not found.start():
            break
        start = found.start()
    words = re.sub(r"\\text|[{}]", " ", text[start:])
    value = text[:start].strip()
    if len(text[start:].strip()) < 3 and re.search(r"(?<![\\a-z])[a-z]", value):
        return Quantity(text, "")  # in "n + 2 m", m is no unit
    return Quantity(value, " ".join(words.split()))


def as_words(text: str) -> str | None:
    """Return the text's letters in lower case, or None if it is a formula."""
    plain = re.sub(r"\\text(?![a-z])|[{}]", "", text).strip()
    if not re.fullmatch(r"(?:[^\W\d_]|[ .,'\"!?()]|(?<=[a-zA-Z]{2})-(?=[a-zA-Z]{2}))+", plain):
        return None
    if "\\text" not in text and all(map(PRODUCT.fullmatch, re.findall(r"\w+", plain))):
        return None
    words = re.findall(r"\w+", plain.casefold())
    return "".join(
        words[1:] if len(words) > 1 and plain.startswith(("the ", "a ", "an ")) else words
    )


def _each_unit_as_text(found: re.Match[str]) -> str:
    """Mark the units in "J/(mol·K)". In "mg·h", the letters may be variables."""
    plain = re.sub(r"\\text|[(){}]", "", found[0]).replace(r"\cdot", " ")
    symbols = re.findall(r"[^\W\d]+", plain)
    is_unit = max(map(len, symbols)) > 1 and re.search("[A-Z/]|mol", plain)
    if not (is_unit and all(symbol in UNITS for symbol in symbols)):
        return found[0]
    marked = re.sub(r"([^\W\d]+) *", r"\\text{\1}", re.sub(" ?/ ?", "/", plain))
    return re.sub(r"\^(-?\d) *", r"^{\1}", marked)


def _in_digits(found: re.Match[str]) -> str:
    terms = re.findall("(?=.)([^十百千]?)([十百千]?)", found["number"].replace("零", ""))
    total = sum(
        CHINESE_DIGITS.get(digit, 1) * CHINESE_PLACES.get(place, 1) for digit, place in terms
    )
    return f"{total}{found['unit']}"


def _without_brackets(found: re.Match[str]) -> str:
    """Read "21 (stamps)" as "21 stamps". "2(ab)" is a product."""
    words = re.findall(r"[^\W\d]+", found[1])
    is_unit = found[0].startswith(" ") and all(map(symbol_of, words))
    is_factor = all(PRODUCT.fullmatch(word) or re.fullmatch("[α-ω]", word) for word in words)
    if (is_factor and not is_unit) or {"or", "and", "not"} & {*words}:
        return found[0]
    return " " + re.sub(r"[^^{}\d]+", lambda run: rf"\text{{{run[0]}}}", found[1])


def _as_tuple(matrix: re.Match[str]) -> str:
    rows = [row.strip() for row in matrix[1].split("\\\\") if row.strip()]
    if len(rows) > 1 and "&" in matrix[1]:
        return matrix[0]
    return f"({', '.join(rows).replace('&', ',')})"
