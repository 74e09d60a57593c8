"""Decides whether two answers are equivalent. This can be slow, so `worker` runs it."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import math_verify
import sympy  # type: ignore[import-untyped]

from opencompass_fastvllm.grading import notation
from opencompass_fastvllm.grading.chemistry import same_formula
from opencompass_fastvllm.grading.dates import same_code, same_date
from opencompass_fastvllm.grading.units import MONEY, agree, read_words

# math_verify's own list of units would read "3t" as 3 and "2ab" as 2.
_LATEX = math_verify.LatexExtractionConfig(
    boxed_match_priority=0,
    normalization_config=math_verify.parser.NormalizationConfig(
        units=False, malformed_operators=True, nits=True
    ),
)
EQUALS = r"(?<![<>])=|\\approx"
INEQUALITY = re.compile(r"[<>]|\\(?:le|ge|ne)(?![a-z])")
NAME = re.compile(
    r"(?:\\text\{[^{}]*\}|\\?[A-Za-z ]+)(?:_\{?(?:\\text\{[^{}]*\}|[\\\w ]+)\}?)?"
    r"(?:\((?P<of>[a-z])\))?"
)
# What a reference may name before its value, though two such names must be the same.
MEASURE = re.compile(
    r"\|[A-Z]{2}\||\([a-z](?:, ?[a-z])+\)|[A-Za-z]\([\w ,]+\)|[A-Z][\w{}]*(?: ?: ?[A-Z][\w{}]*)+"
)
LEAD_IN = re.compile(r"^(?:\\text\{)?[A-Za-z][A-Za-z ]{2,}(?: is| are|:) ?\}? ?(?=[-\d\\(])")
OPTION = re.compile(r"(?:\\text\{ ?)?\(?([A-J])(?:[).:] ?\}?| ?\}|$) ?(?![-+*/^_=] )(.*)")
DECIMAL = re.compile(r"-?\d*\.(\d+)")
LETTERS = re.compile(r"(?:\\text|[^\W\d]|[ {}().'])+")
MEMBERSHIP = re.compile(r"^\\?[a-z]+ ?\\in(?![a-z]) ?")
DEGREES = re.compile(r"°|\\circ")
TWO_UNITS = re.compile(r"(\d{1,9})([a-z]+?)s?,?(?:and)?(\d{1,9})(ounce|minute|[a-z]+?)(?:e?s)?")
CLOCK = re.compile(r"\d?\d:\d\d")
BASE = re.compile(r"[\dA-F.]+_\{?(?:\\text\{)?(\d+)\}*")
CURRENCIES = {"$": {"dollar"}, "€": {"euro"}, "£": {"pound"}, "¥": {"yuan", "yen"}, "₹": {"rupee"}}
CODE_LOG = re.compile(r"(?<![\w\\.])log\(")


def equivalent(answer: str, reference: str) -> bool:
    # In code, log is the natural logarithm. In plain text, it may have base 10.
    if CODE_LOG.search(reference) and equivalent(answer, CODE_LOG.sub("ln(", reference)):
        return True
    currencies = _currencies(answer), _currencies(reference)
    if all(currencies) and currencies[0].isdisjoint(currencies[1]):
        return False
    ours, theirs = notation.normalise(answer), notation.normalise(reference)
    if DEGREES.search(answer) and ours.isdecimal() and r"\pi" in theirs:
        ours = rf"\frac{{{ours}\pi}}{{180}}"
    elif DEGREES.search(reference) and theirs.isdecimal() and r"\pi" in ours:
        theirs = rf"\frac{{{theirs}\pi}}{{180}}"
    return any(_same(our, their) for our in _in_one_unit(ours) for their in _in_one_unit(theirs))


def _currencies(text: str) -> set[str]:
    """Return what the money may be counted in, since normalising drops a currency's sign."""
    sign = re.match(r"\\?([$€£¥₹]) ?[\d,.]+[^$]*$", text)
    if sign:
        return CURRENCIES[sign[1]]
    return MONEY & read_words(notation.normalise(text)).units.keys()


def _in_one_unit(text: str) -> list[str]:
    """Return "2 hours 30 minutes" in both units, since the question may ask for either."""
    found = TWO_UNITS.fullmatch(re.sub(r"\\text|[{} ]", "", text))
    if not found or not (size := notation.SUBUNITS.get((found[2], found[4]))):
        return [text]
    total = int(found[1]) * size + int(found[3])
    return [rf"\frac{{{total}}}{{{size}}} {found[2]}", f"{total} {found[4]}"]


def last_expression(text: str) -> str | None:
    """Return the answer that math_verify's own extraction finds."""
    parsed = math_verify.parse(text, parsing_timeout=None)
    return str(parsed[-1]) if len(parsed) > 1 else None


def _same(answer: str, reference: str) -> bool:
    if _squeezed(answer) == _squeezed(reference):
        return bool(answer)
    answer, reference = (LEAD_IN.sub("", side) for side in (answer, reference))
    if (verdict := same_date(answer, reference)) is not None:
        return verdict
    if (verdict := same_formula(answer, reference)) is not None:
        return verdict
    words = notation.as_words(answer), notation.as_words(reference)
    if words[0] and words[0] == words[1]:
        return True
    answer = notation.NUMBER_WORDS.get(words[0] or "", answer)
    reference = notation.NUMBER_WORDS.get(words[1] or "", reference)
    if any(INEQUALITY.search(side) or r"\cup" in side for side in (answer, reference)):
        regions = _region(answer), _region(reference)
        if None not in regions and len(_variables(f"{answer} {reference}")) < 2:
            return _verify(*regions)
    ours, theirs = notation.listed(answer), notation.listed(reference)
    if len(ours) > 1 or len(theirs) > 1:
        return _same_collection(answer, reference)
    option = OPTION.fullmatch(answer)
    if option and option[2] and not re.search(r"\([A-J]\)", option[2]):
        wanted = OPTION.fullmatch(reference)
        if not wanted:
            return _same(option[2], reference)
        # The E of "E. coli" is no option.
        is_name = notation.as_words(option[2]) and notation.as_words(wanted[2])
        return option[1] == wanted[1] and (not is_name or _same(option[2], wanted[2]))
    if any(words) and LETTERS.fullmatch(answer) and LETTERS.fullmatch(reference):
        return _letters(answer) == _letters(reference)
    answer, reference = MEMBERSHIP.sub("", answer), MEMBERSHIP.sub("", reference)
    if (verdict := _same_chain(answer, reference)) is not None:
        return verdict
    if notation.enclosed(answer)[0] or notation.enclosed(reference)[0]:
        return _same_collection(answer, reference)
    return _same_quantity(answer, reference)


def _squeezed(text: str) -> str:
    return re.sub(r"\\text\{([^{}]*)\}", r"\1", text).replace(" ", "")


def _letters(text: str) -> str:
    return re.sub(r"\\text|\W", "", text).casefold()


def _same_collection(answer: str, reference: str) -> bool:
    (our_brackets, ours), (their_brackets, theirs) = map(_members, (answer, reference))
    if our_brackets and their_brackets and our_brackets != their_brackets:
        return False
    brackets = our_brackets or their_brackets
    if brackets not in ("", "{}"):
        comparable = brackets == "()" or our_brackets == their_brackets
        return comparable and len(ours) == len(theirs) and all(map(_same, ours, theirs))
    if len(theirs) == 1:  # one value may be given in several forms
        return bool(ours) and all(_same(part, theirs[0]) for part in ours)
    labels = [sorted(notation.quantity(part).words for part in side) for side in (ours, theirs)]

    def same_part(our: str, their: str) -> bool:
        same_label = notation.quantity(our).words == notation.quantity(their).words
        return (same_label or labels[0] != labels[1]) and _same(our, their)

    return _paired(ours, theirs, same_part)


def _members(text: str) -> tuple[str, list[str]]:
    if len(notation.split(text, notation.SEPARATOR)) == 1:
        value = notation.split(text, EQUALS)[-1:] or [text]
        brackets, inside = notation.enclosed(notation.quantity(value[0]).value)
        if brackets == "{}":
            return brackets, notation.listed(inside)
        if brackets and not re.search(r"\\pm", inside):
            return brackets, notation.split(inside, ",")
    return "", notation.listed(text)


def _paired(ours: list[str], theirs: list[str], same: Callable[[str, str], bool]) -> bool:
    if len(ours) != len(theirs):
        return False
    left = list(theirs)
    for our in ours:
        partner = our if our in left else next((part for part in left if same(our, part)), None)
        if partner is None:
            return False
        left.remove(partner)
    return True


def _same_chain(answer: str, reference: str) -> bool | None:
    """Compare answers with "=" or "≈" outside brackets. Return None if neither has one."""
    ours, theirs = notation.split(answer, EQUALS), notation.split(reference, EQUALS)
    if not ours or not theirs:
        return False
    if (ours, theirs) == ([answer.strip()], [reference.strip()]):
        return None
    if len(theirs) > 1:
        our_name, their_name = NAME.fullmatch(ours[0]), NAME.fullmatch(theirs[0])
        is_equation = not their_name and _number(theirs[0]) is None
        if len(ours) > 1 and (is_equation or (their_name and not our_name)):
            if _verify(_parse(f"{ours[0]}={ours[-1]}"), _parse(f"{theirs[0]}={theirs[-1]}")):
                return True
            if _parse(theirs[-1]) is None or _number(ours[0]) is None:
                return False
        if is_equation and not (len(ours) == 1 and MEASURE.fullmatch(theirs[0])):
            return False
        if len(ours) > 1 and our_name and their_name:
            if len(ours[0]) == len(theirs[0]) == 1 and ours[0].lower() != theirs[0].lower():
                return _verify(_parse(answer), _parse(reference))
            if our_name["of"] and their_name["of"]:
                renamed = rf"(\\[a-zA-Z]+)|{our_name['of']}"
                ours[-1] = re.sub(renamed, lambda found: found[1] or their_name["of"], ours[-1])
    return any(_same(our, their) for our in _forms(ours) for their in _forms(theirs))


def _forms(chain: list[str]) -> list[str]:
    """Return a chain's last term, and the term before it if the last only rounds that."""
    rounded = DECIMAL.fullmatch(notation.quantity(chain[-1]).value)
    if rounded and len(chain) > 1:
        exact = _number(notation.quantity(chain[-2]).value)
        if exact is not None and abs(exact - float(rounded[0])) <= 10 ** -len(rounded[1]):
            return chain[-2:]
    return chain[-1:]


def _same_quantity(answer: str, reference: str) -> bool:
    ours, theirs = notation.quantity(answer), notation.quantity(reference)
    # In "2 mV", the letters may be variables.
    is_short = re.fullmatch(r"[A-Za-z]{1,2}( ?\^ ?\d)?", ours.words + theirs.words)
    if is_short and "\\text" not in answer + reference and _same_value(answer, reference):
        return True
    our_words, their_words = read_words(ours.words), read_words(theirs.words)
    if not agree(our_words, their_words):
        return False
    if our_words.scale != their_words.scale:
        scaled = f"({ours.value})*{our_words.scale}", f"({theirs.value})*{their_words.scale}"
        if _same_value(*scaled):
            return True
        # "5 million" is also 5: a bare reference means that the question asked for millions.
        if ours.words and theirs.words:
            return False
    return _same_value(ours.value, theirs.value)


def _same_value(answer: str, reference: str) -> bool:
    if answer.replace(" ", "") == reference.replace(" ", ""):
        return bool(answer)
    if (verdict := same_code(answer, reference)) is not None:
        return verdict
    # Like a unit, a base may be left out, since the question names it.
    bases = [found[1] for side in (answer, reference) if (found := BASE.fullmatch(side))]
    if len(set(bases)) > 1:
        return False
    if CLOCK.fullmatch(answer) and CLOCK.fullmatch(reference):
        return answer.lstrip("0") == reference.lstrip("0")
    bare = [side.removesuffix(r"\%").strip() for side in (answer, reference)]
    if bare != [answer, reference] and _same_value(*bare):
        return True
    ours, theirs = _number(answer), _number(reference)
    if ours is not None and theirs is not None:
        gap = abs(ours - theirs)
        if gap == 0 and "." in answer + reference:
            return True
        # A reference of three or more digits may be the exact answer, rounded.
        rounded = DECIMAL.fullmatch(reference)
        precise = rounded and len(reference.replace(".", "").lstrip("-0")) > 2
        if rounded and precise and len(rounded[1]) > 1 and re.search(r"\\sqrt|\\pi|frac|/", answer):
            return bool(gap <= 0.5 * 10 ** -len(rounded[1]))
        # math_verify rounds to six places, which makes all small numbers equal.
        if gap > 1e-4 * abs(theirs):
            return False
    return _verify(_parse(answer), _parse(reference))


def _region(text: str) -> Any:
    """Return the set of reals that inequalities or intervals describe, or None for other text."""
    regions = []
    for part in notation.split(text, rf"{notation.SEPARATOR}|\\cup|(?<=[])]) ?U"):
        part = re.sub(r"^[a-z] ?(?:\\in(?![a-z])|=(?= ?[(\[]))", "", part)
        region = _parse(part)
        if isinstance(region, sympy.logic.boolalg.Boolean) and len(region.free_symbols) == 1:
            try:
                region = region.as_set()
            except (NotImplementedError, TypeError, ValueError, AttributeError):
                return None
        if not isinstance(region, sympy.Set):
            return None
        regions.append(region)
    if not regions:
        return None
    if INEQUALITY.search(text) and not re.search(r"\bor\b|\\cup", text):
        overlap = sympy.Intersection(*regions)
        if not overlap.is_empty:
            return overlap
    return sympy.Union(*regions)


def _variables(text: str) -> set[str]:
    return set(re.findall("[a-z]", re.sub(r"\\[a-zA-Z]+|\b(?:or|and|e)\b", "", text)))


def _number(text: str) -> Any:
    """Return the text's value if it is a finite real number, or else None."""
    parsed = _parse(text)
    if not isinstance(parsed, sympy.Expr) or parsed.is_Matrix or parsed.free_symbols:
        return None
    value = parsed.doit().evalf(30)
    return value if value.is_Number and value.is_finite else None


@lru_cache(maxsize=256)
def _parse(text: str) -> Any:
    parsed = math_verify.parse(
        rf"\boxed{{{text}}}", [_LATEX], "no_fallback", "first_match", parsing_timeout=None
    )
    return parsed[0] if parsed else None


def _verify(answer: Any, reference: Any) -> bool:
    if answer is None or reference is None:
        return False
    return bool(math_verify.verify(reference, answer, timeout_seconds=None))
