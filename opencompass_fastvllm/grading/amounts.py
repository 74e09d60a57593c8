"""Reads amounts that are partly or wholly in words, such as "2 hours 30 minutes", as one value."""

import re

from opencompass_fastvllm.grading.notation import NUMBER_WORDS, SCALES, SUBUNITS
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
