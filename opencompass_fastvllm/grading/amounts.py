"""Reads amounts that are partly or wholly in words, such as "2 hours 30 minutes", as one value."""

import re

from opencompass_fastvllm.grading.notation import NUMBER_WORDS, SUBUNITS, normalise, quantity
from opencompass_fastvllm.grading.units import (
    CHINESE_UNIT,
    POWERS_AFTER,
    POWERS_BEFORE,
    SCALES,
    symbol_of,
)
from opencompass_fastvllm.grading.values import Value

_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
COUNTS = {word: int(digits) for word, digits in NUMBER_WORDS.items()} | {
    word: 10 * tens for tens, word in enumerate(_TENS.split(), 2)
}
_PARTS = "half third fourth fifth sixth seventh eighth ninth tenth"
PARTS = {word: parts for parts, word in enumerate(_PARTS.split(), 2)} | {"quarter": 4}
_WORD = rf"(?:{'|'.join([*COUNTS, *SCALES])})\b"
SPELT = re.compile(
    rf"(?<![\w-])(?P<sign>(?:negative|minus) )?(?P<whole>{_WORD}(?:(?:[ -]|(?<=d) and ){_WORD})*)"
    rf"(?:(?P<half> and a half)|[ -](?P<part>{'|'.join(PARTS)})s?\b)?(?![\w-])"
)
PLAIN = re.compile(r"[\d.,/]+")
SIGN = re.compile(r"(?i)(?:(?<![\w-])(negative)|(?:^|\b(?:is|be|equals)|:)[ *]*(minus)) $")
ROOT = re.compile(r"(?:the )?square root of $")
POWERS = {" squared": "^2", " cubed": "^3", " factorial": "!", " and a half": "+1/2"}
POWER = re.compile(rf"(?:{'|'.join(POWERS)})\b")
SUBUNIT = re.compile(rf" ({'|'.join(small for _, small in SUBUNITS)})(?:e?s)?\b")
PROPORTION = re.compile(r"(?i)\b(?:probability|chances?|fraction|proportion|ratio|odds)\b[^.\n]*$")
# A number, perhaps with a name. Words after any other formula are left to the sentence.
NUMERIC = re.compile(
    r"(?:[^=<>]{1,30}=)?(?:[-\d.,/*^{} √π×]|\\(?:d?frac|sqrt|pi|times|cdot)(?![a-z]))+"
)
UNIT_PIECE = re.compile(
    rf"(?:/\(| ?[/·] ?| )?(?:(?P<word>[A-Za-zμΩ]+(?![A-Za-z]))|个?每?(?:{CHINESE_UNIT})|[℃℉])"
    r"(?:\^\{?-?\d\}?|⁻?[¹²³])?(?![-'])"
)
NAMED = re.compile(r"((?: [A-Za-z]{3,}){1,3}| ?[一-鿿]{1,6})\**[.。]?\**\s*")
CONNECTIVE = re.compile(
    r"\b(?:and|for|not|because|since|here|again|too|then|now|indeed)\b|即可|[吧吗呢]"
)


def unit_after(sentence: str, value: Value, is_stated: bool) -> str | None:
    """Return the unit that follows a number, or the few words that end a stated answer."""
    if not NUMERIC.fullmatch(value.text) or sentence[: value.end].endswith((". ", ", ")):
        return None
    rest = sentence[value.end : value.end + 80].lstrip("*")
    named = is_stated and NAMED.fullmatch(rest)
    unit = (
        named[1] if named and not CONNECTIVE.search(rest) else rest[: unit_length(rest)]
    ).strip()
    # A comparison must be able to take the words off again, and would read "5 T" as a product.
    for written in filter(None, (unit, unit and rf"\text{{{unit}}}")):
        if quantity(normalise(f"{value.text} {written}")).value == normalise(value.text):
            return written
    return None


def unit_length(rest: str) -> int:
    """Return how many characters at the start of a text name a unit that we know."""
    if re.match(" ?时(?![/·])", rest):  # "when", far more often than "hours"
        return 0
    end = reached = 0
    while piece := UNIT_PIECE.match(rest, reached):
        word, reached = piece["word"], piece.end()
        # "in", "A" and "second" are also ordinary words.
        if word in ("in", "A", "second") and not end and re.match(" [a-z\\d]", rest[reached:]):
            break
        if not word or word in POWERS_AFTER or (symbol_of(word) and not (end and word == "in")):
            end = reached
        elif word not in ("per", *POWERS_BEFORE, *SCALES):
            break
    return end + ("(" in rest[:end] and rest.startswith(")", end))


def spelt_numbers(sentence: str) -> list[str]:
    """Return the numbers that the sentence spells out, in digits."""
    numbers = []
    for found in SPELT.finditer(sentence):
        total = group = 0
        for word in re.findall(_WORD, found["whole"]):
            if word in COUNTS:
                group += COUNTS[word]
            elif SCALES[word] < 1000:
                group = (group or 1) * SCALES[word]
            else:
                total, group = total + (group or 1) * SCALES[word], 0
        number = f"{'-' if found['sign'] else ''}{total + group}{'.5' if found['half'] else ''}"
        if found[0] != "one":  # mostly a pronoun
            numbers.append(f"{number}/{PARTS[found['part']]}" if found["part"] else number)
    return numbers


def with_their_words(text: str, values: list[Value]) -> list[Value]:
    """Extend each value by the words that belong to it, and join values that form one amount."""
    joined: list[Value] = []
    for value in values:
        if PLAIN.fullmatch(value.text):
            value = _extended(text, value)
        if joined and (whole := _joined(text, joined[-1], value)):
            joined[-1] = whole
        else:
            joined.append(value)
    return joined


def _extended(text: str, value: Value) -> Value:
    start, end, written = value
    if power := POWER.match(text, end):
        end, written = power.end(), written + POWERS[power[0]]
    if root := ROOT.search(text, max(0, start - 20), start):
        start, written = root.start(), rf"\sqrt{{{written}}}"
    if sign := SIGN.search(text, max(0, start - 20), start):
        start, written = sign.start(sign.lastindex or 0), f"-{written}"
    return Value(start, end, written)


def _joined(text: str, first: Value, second: Value) -> Value | None:
    if not PLAIN.fullmatch(first.text):
        return None
    gap, after = text[first.end : second.start], text[second.end : second.end + 12]
    before = text[max(0, first.start - 120) : first.start]
    if gap in (" times ", " ") and second.text.startswith(r"\sqrt"):
        return Value(first.start, second.end, first.text + second.text)
    if not PLAIN.fullmatch(second.text):
        return None
    proportion = PROPORTION.search(before)
    # "25 out of 40 pupils pass" is a count.
    alone = not before.strip(" *:\n") and not re.match(" [a-z]", after)
    if gap in (" out of ", " in ", " over ") and (proportion or alone):
        return Value(first.start, second.end, f"{first.text}/{second.text}")
    if gap == " to " and not before.endswith("from "):
        between = ":" if proportion else gap
        return Value(first.start, second.end, first.text + between + second.text)
    large, small = re.fullmatch(r" ([a-z]+?)s?,?(?: and)? ", gap), SUBUNIT.match(after)
    if large and small and (large[1], small[1]) in SUBUNITS:
        written = f"{first.text} {large[1]} {second.text} {small[1]}"
        return Value(first.start, second.end + small.end(), written)
    return None
