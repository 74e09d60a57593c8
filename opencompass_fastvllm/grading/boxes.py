"""Finds a model's boxed answers, in one pass over the text."""

import re
from typing import NamedTuple

from opencompass_fastvllm.grading.errors import Ungradable

MAX_NESTING = 20
LONGEST_GAP = 120
TOKEN = re.compile(
    r"(?P<box>\\(?:boxed|fbox|framebox)\s*\{|<\|begin_of_box\|>)|\\boxed\s+(?P<bare>[-\w.]*\w)"
    r"|\\boxed(?P<digits>\d+)|(?P<open>\{)|(?P<close>\}|<\|end_of_box\|>)|\\.",
    re.DOTALL,
)
MARKUP = re.compile(r"\\[][(),;! ]|\\q?quad|\\text[a-z]*|[$*{}]")
# What lies between the boxes of one answer with several parts.
JOINER = re.compile(
    r" *|(?:[a-z°%]+ ?){0,2}?(?:(?:[,;，、和或]|\band\b|\bor\b)\s*)+"
    r"(?:[^\n.,]{1,50}(?:=|\bis|\bare|[是为]):?|possibly|maybe|perhaps)?"
    r"|[^\n]{0,15}\n\s*(?:[-•]|\(?[a-e]\)|\(\d\))[^\n]{0,60}"
)
NEW_THOUGHT = re.compile(
    r"\b(?:so|thus|hence|therefore|then|final(?:ly)?|answer|total|sum|actually|wait)\b|所以|因此",
    re.IGNORECASE,
)
ROUNDING = re.compile(r"approx|roughly|about|decimal|round|numerical|≈|约", re.IGNORECASE)
DECIMAL = re.compile(r"(?:\\approx ?)?-?\d+\.\d+(?: ?\\text\{[^{}]*\})?")


class Box(NamedTuple):
    start: int
    end: int
    content: str


def find_boxes(text: str) -> list[Box]:
    """Return the innermost boxes that are closed and not empty."""
    boxes = []
    opened: list[re.Match[str]] = []
    newest = None
    depth = 0
    for token in TOKEN.finditer(text):
        if token.lastgroup in ("bare", "digits"):
            boxes.append(Box(*token.span(), token[token.lastgroup]))
            newest = None
        elif token.lastgroup == "open" and depth:
            opened.append(token)
        elif token.lastgroup == "box":
            opened.append(newest := token)
            depth += 1
        elif token.lastgroup == "close" and opened and (opening := opened.pop())["box"]:
            if opening is newest and (content := text[opening.end() : token.start()].strip()):
                if depth > MAX_NESTING:
                    raise Ungradable("its boxes are nested too deeply")
                boxes.append(Box(opening.start(), token.end(), content))
            depth -= 1
    return boxes


def boxed_answer(text: str) -> str | None:
    """Return the last box's content, with that of any boxes listed beside it or rounded by it."""
    boxes = find_boxes(text)
    if not boxes:
        return None
    listed = [boxes.pop()]
    if boxes and _rounds(text, boxes[-1], listed[0]):
        return rf"{boxes[-1].content} \approx {listed[0].content}"
    while boxes and _joins(text[boxes[-1].end : listed[-1].start]):
        listed.append(boxes.pop())
    contents = [box.content for box in reversed(listed)]
    return contents[0] if len(set(contents)) == 1 else ", ".join(contents)


def _joins(gap: str) -> bool:
    if len(gap) > LONGEST_GAP or NEW_THOUGHT.search(gap):
        return False
    plain = MARKUP.sub("", gap)
    if not plain.strip():
        return "\n" not in plain
    return bool(JOINER.fullmatch(plain.strip()) or JOINER.fullmatch(plain.rstrip()))


def _rounds(text: str, exact: Box, rounded: Box) -> bool:
    return bool(
        rounded.start - exact.end <= LONGEST_GAP
        and exact.content != rounded.content
        and DECIMAL.fullmatch(rounded.content)
        and ROUNDING.search(text, exact.end, rounded.end)
    )


def final_answer_of(reference: str) -> str:
    """A reference may be a worked solution: MATH's ends in a box, and GSM8K's in "#### 18"."""
    return boxed_answer(reference) or reference.rpartition("####")[2].strip()
