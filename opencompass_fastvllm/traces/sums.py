"""Finds sums that a model got wrong, such as "8736 miles + 35 miles = 8751 miles".

A runaway repeats a sentence with new numbers, but soon only pretends to compute them. An honest
enumeration gets its sums right. So a sum that may be right in another reading is not counted.
"""

import math
import re
from collections.abc import Callable
from functools import partial

NUMBER = r"\$?(?:[0-9]{1,3}(?:,[0-9]{3}){1,3}|[0-9]{1,12})(?:\.[0-9]{1,6})?"
TERM = rf"{NUMBER}(?: [a-z]{{3,}}){{0,3}}"  # with its unit
WORDS = r"(?:[^\W\d]|[ ']){0,80}"
# A sum must have its clause to itself, but for words.
CLAUSE_START = rf"(?:^(?:- )?|[=：，。]|[,.:] | is | are ){WORDS}(?<![A-Za-z_])"
CLAUSE_END = rf"(?=(?![A-Za-z]){WORDS}(?:$|[，。]|[,.](?!\S)))"
SUM = re.compile(
    rf"{CLAUSE_START}({TERM}(?: *[-+*] *{TERM}){{1,5}}) *= *({NUMBER}){CLAUSE_END}", re.MULTILINE
)
# "Total = 3126 + 24" and then "Total = 3140" are one sum.
SAME_NAME = re.compile(r"^([^\n=]+)=(?:.*\n\1=)+", re.MULTILINE)
PLAIN_SPELLINGS = {r"\times": "*", "×": "*", "\\\\": "\n", "\n=": " ="}
# Such a line may only ask whether a sum holds, or may do a part of its arithmetic in words.
NO_PLAIN_CLAIM = re.compile(
    r"[?？]|是否|如果|若|加上|减去|\b(?:whether|if|not|no|false|plus|minus|times|mod|modulo)\b",
    re.IGNORECASE,
)
BASES = range(2, 17)
# A slip lands near the right result. A remainder is under half of it, and other units lie far off.
LOWEST, HIGHEST = 0.5, 1.25
FEWEST_WRONG, WRONG_SHARE = 3, 0.1


def often_miscalculates(text: str) -> bool:
    sums = set(_sums_in(text))
    # A search sets many sums against one target, so each wrong result counts once.
    wrong = {right for left, right in sums if _is_a_slip(left, right)}
    return len(wrong) >= max(FEWEST_WRONG, WRONG_SHARE * len(sums))


def _sums_in(text: str) -> list[tuple[str, str]]:
    """Return both sides of each equation that only adds, subtracts and multiplies numbers."""
    for spelling, plain in PLAIN_SPELLINGS.items():
        text = text.replace(spelling, plain)
    text = SAME_NAME.sub(lambda lines: lines[0].replace(f"\n{lines[1]}=", " ="), text)
    claims = (line for line in text.splitlines() if not NO_PLAIN_CLAIM.search(line))
    return SUM.findall("\n".join(claims))


def _is_a_slip(left: str, right: str) -> bool:
    units = [re.sub("[^a-z]", "", term) for term in re.split("[-+*]", left)]
    if len(set(units)) > 1 or ("*" in left and "." in left):  # a factor may be shown rounded
        return False
    true, stated = _value_of(left, float), _value_of(right, float)
    error, most_rounding = abs(true - stated), (len(units) + 1) / 2
    if error <= most_rounding or not LOWEST * true < stated <= HIGHEST * true:
        return False
    if error == 100 - 60 or (error < 100 and true // 100 != stated // 100):
        return False  # a time or a date carries early, as in 1345 + 25 = 1410
    return "." in left + right or not _holds_in_another_base(left, right)


def _holds_in_another_base(left: str, right: str) -> bool:
    highest = int(max(filter(str.isdigit, left + right)))
    readers = (partial(int, base=base) for base in BASES if base > highest)
    return any(_value_of(left, read) == _value_of(right, read) for read in readers)


def _value_of(expression: str, read: Callable[[str], float]) -> float:
    products = re.findall(r"[-+]?[^-+]+", re.sub(r"[$, a-z]", "", expression))
    return sum(math.prod(map(read, product.split("*"))) for product in products)
