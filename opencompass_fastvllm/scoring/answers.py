"""Finds the final answer in what a reasoning model wrote."""

import re
from collections.abc import Iterator
from typing import NamedTuple

BOX = re.compile(r"\\(?:boxed|fbox)\s*(?:\{|([-\w.]*\w))")
BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
# Between the boxes of one answer with several parts.
SPACING = r"(?:[ $*]|\\[][(), ]|\\q?quad)"
GAP = rf"(?:{SPACING}|\n)*"
JOINER = re.compile(rf"{SPACING}*|{GAP}(?:(?:,|and|or|\\text\{{ *(?:and|or) *\}}){GAP})+")
LABEL = r"(?i:(?:answer|答案)\s*[:：]|(?m:^)[# ]*(?:final )?answer *(?m:$))"
SUBJECT = r"(?:answer|(?:correct|best|right) (?:option|choice))"
PHRASE = rf"(?i:{SUBJECT} (?:is|would be|must be)|答案[是为])\s*[:：]?"
DECORATION = re.compile(
    r"\\(?:text|math)[a-z]*|\\(?:left|right|displaystyle)|\\[][()]|__|[*$`'\"“”{}#]"
)
LATEX_SPACE = re.compile(r"\\[ ,;!]|\\q?quad")
# What may follow a letter that is a choice. "A molecule", "B-cells" and "C_2H_4" are not.
AFTER_CHOICE = (
    r"[ \t]*(?:$|[])）。，]|选项|[.,:;!](?:\s|$))|[ \t]+(?:[(–—]|- |(?:is|as|because|since)\b)"
)


class Box(NamedTuple):
    start: int
    end: int
    content: str


def boxed_answer(text: str) -> str | None:
    """The last box, with the boxes that are listed beside it."""
    boxes = list(_boxes(text))
    listed = boxes[-1:]
    for box in reversed(boxes[:-1]):
        if not JOINER.fullmatch(text[box.end : listed[0].start]):
            break
        listed.insert(0, box)
    return ", ".join(dict.fromkeys(box.content for box in listed)) or None


def stated_answer(text: str) -> str | None:
    """The sentence after the last "Answer:" or "the answer is"."""
    stated = re.findall(rf"(?:{LABEL}|{PHRASE})\s*(.+)", text.replace("**", ""))
    return re.split(r"(?<=\.) +(?=[A-Z])", stated[-1].strip())[0] if stated else None


def chosen_letter(text: str, letters: str) -> str | None:
    for box in reversed(list(_boxes(text))):
        text = f"{text[: box.start]}\nAnswer: {box.content}\n{text[box.end :]}"
    text = re.sub(r"\*\*([A-Z])\*\*", r"(\1)", text)
    text = DECORATION.sub("", LATEX_SPACE.sub(" ", text)).strip()
    one = f"[{re.escape(letters)}]"
    several = rf"\)?\s*(?:[,/&]|,? ?(?:or|and))\s*\(?{one}\b"
    choice = (
        r"\s*(?i:(?:option|choice|选项)\s*)?[(\[（]?\s*"
        rf"(?:({one})(?={AFTER_CHOICE})|((?i:{one}))(?=\)|\.?[ \t]*$))(?!{several})"
    )
    # A label outranks a phrase, which may be part of an explanation.
    for lead in (LABEL, PHRASE, r"\A(?=.*\Z)"):
        if found := re.findall(lead + choice, text, re.MULTILINE):
            return "".join(found[-1]).upper()
    return None


def _boxes(text: str) -> Iterator[Box]:
    """Outermost ones that are closed and not empty."""
    reached = 0
    for opening in BOX.finditer(text):
        if opening.start() < reached:
            continue
        end = opening.end() if opening[1] else _closing(text, opening.end())
        if end is None:
            continue
        reached = end
        if content := opening[1] or text[opening.end() : end - 1].strip():
            yield Box(opening.start(), end, boxed_answer(content) or content)


def _closing(text: str, start: int) -> int | None:
    depth = 1
    for brace in BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            return brace.end()
    return None
