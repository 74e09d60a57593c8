"""Finds sums that a model got wrong, such as "8736 miles + 35 miles = 8751 miles".

A runaway repeats a sentence with new numbers, but soon only pretends to compute them. An honest
enumeration gets its sums right. So a sum that may be right in another reading is not counted.
"""

import math
import re

NUMBER = r"\$?(?:\d{1,3}(?:,\d{3}){1,3}|\d{1,12})(?:\.\d{1,6})?"
TERM = rf"{NUMBER}(?: [a-z]{{3,}}){{0,3}}"  # with its unit
# Only words may come before a sum in its clause, and no operator after its result.
CLAUSE_START = r"(?:^(?:- )?|[=:：，。]|[,.] | is | are )(?:[^\W\d]|[ ']){0,80}(?<![A-Za-z_])"
NOTHING_MORE = r"(?![\da-zA-Z]|[.,]\d|[a-z ]*[-+*/×^%(\\\d])"
SUM = re.compile(
    rf"{CLAUSE_START}({TERM}(?: *[-+*] *{TERM}){{1,5}}) *= *({NUMBER}){NOTHING_MORE}", re.MULTILINE
)
# "Total = 3126 + 24" and then "Total = 3140" are one sum.
SAME_NAME = re.compile(r"^([^\n=]+)=(?:.*\n\1=)+", re.MULTILINE)
PLAIN_SPELLINGS = {r"\times": "*", "×": "*", "\\\\": "\n", "\n=": " ="}
# A slip lands near the right result. A remainder, or a result in another unit, lands far from it.
NEAR = 0.25
FEWEST_WRONG, WRONG_SHARE = 3, 0.1


def often_miscalculates(text: str) -> bool:
    sums = _sums_in(text)
    if not any(re.search("[89]", left + right) for left, right in sums):
        return False  # they may be right in binary or octal
    wrong = sum(_is_a_slip(left, right) for left, right in sums)
    return wrong >= max(FEWEST_WRONG, WRONG_SHARE * len(sums))


def _sums_in(text: str) -> list[tuple[str, str]]:
    """Return both sides of each equation that only adds, subtracts and multiplies numbers."""
    for spelling, plain in PLAIN_SPELLINGS.items():
        text = text.replace(spelling, plain)
    return SUM.findall(SAME_NAME.sub(lambda lines: lines[0].replace(f"\n{lines[1]}=", " ="), text))


def _is_a_slip(left: str, right: str) -> bool:
    units = set(re.findall(r"[a-z][a-z ]*[a-z]", left))
    if len(units) > 1 or ("*" in left and "." in left):  # a factor may be shown rounded
        return False
    true = _value_of(left)
    return 1 <= abs(true - _value_of(right)) <= NEAR * true  # less may be rounding


def _value_of(expression: str) -> float:
    products = re.findall(r"[-+]?[^-+]+", re.sub(r"[$, a-z]", "", expression))
    return sum(math.prod(map(float, product.split("*"))) for product in products)
