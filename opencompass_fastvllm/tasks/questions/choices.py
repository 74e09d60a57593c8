"""Read a question's choices from its cells or its text, and tell which of them an answer names."""

import re
import unicodedata
from collections.abc import Sequence
from string import ascii_uppercase as LETTERS
from typing import Any, NamedTuple

from opencompass_fastvllm.tasks.questions.cells import Cell, unpacked

HALF_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
LABEL = r"[(\[【]?{} ?(?:[)\]】][.:、]?|[.:、])"
# Each way to label a list, from the surest to the least sure, and the fewest choices it must find.
LABEL_FORMS = {
    rf"(?m)^[ \t]*{LABEL}": 2,
    rf"(?<!\S){LABEL}": 2,
    LABEL: 2,
    r"(?m)^[ \t]*{}[ \t]": 2,
    r"(?<!\S){}(?![A-Za-z,.?])": 3,
}
TEXT_KEYS = ("text", "value", "content")
LETTER_LIST = re.compile(r"\(?[A-Z]\)?(?:(?:[ ,;、/&和]|and){0,6}\(?[A-Z]\)?){0,25}[.。]?")


class Choices(NamedTuple):
    texts: Sequence[str] = ()
    labels: Sequence[str] = ()  # the file's own, such as ARC's "1" to "4"


def in_text(text: str) -> tuple[str, list[str]]:
    """Split a text such as "Which? A. neon B. iron" into what comes first, and the choices."""
    plain = text.translate(HALF_WIDTH)
    found = [
        labels
        for letters in (LETTERS, LETTERS.lower())
        for form, fewest in LABEL_FORMS.items()
        if (letters.isupper() or LABEL in form)
        and len(labels := _labels(plain, form, letters)) >= fewest
    ]
    if not (labels := max(found, key=len, default=[])):
        return text, []
    ends = [*(label.start() for label in labels[1:]), len(text)]
    texts = (text[label.end() : end] for label, end in zip(labels, ends, strict=True))
    return text[: labels[0].start()], [text.strip().rstrip(",;，；|").strip() for text in texts]


def _labels(text: str, form: str, letters: str) -> list[re.Match[str]]:
    labels: list[re.Match[str]] = []
    for letter in letters:
        # "DNA.", "f(a)" and the points "A、B" start no list, but "A.NaOHB.HCl" is one.
        in_word = "(?<![A-Z])" if letter.isupper() else "(?<![A-Za-z])"
        guard = "" if labels and letter.isupper() else rf"{in_word}(?<![A-Za-z]\()(?!A、B)"
        pattern = re.compile(form.format(guard + letter))
        label = pattern.search(text, labels[-1].end() if labels else 0)
        if not label or label.end() == len(text):  # as in "D. vitamin E."
            break
        labels.append(label)
    return labels


def in_cell(cell: Cell) -> Choices | None:
    """Read a cell that holds all the choices. Return None if it has no known shape."""
    value: Any = unpacked(cell)
    if isinstance(value, str):
        lead, texts = in_text(value)
        if not texts or lead.strip():
            parts = (re.split(mark, value) for mark in ("\n", r"\|", "[;；]"))
            texts = next((texts for texts in parts if len(texts) > 1), [value])
        value = texts
    labels: Any = ()
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        key = next((key for key in TEXT_KEYS if all(key in item for item in value)), None)
        if key is None:
            return None
        value = {
            "text": [item[key] for item in value],
            "label": [item.get("label") for item in value],
        }
    if isinstance(value, dict) and "text" in value:
        value, labels = value["text"], value.get("label") or ()
    elif isinstance(value, dict):
        # A table pads the shorter objects of a column with nulls.
        labels = [key for key in value if value[key] is not None]
        labels = sorted(labels) if all(len(key) == 1 for key in labels) else labels
        value = [value[key] for key in labels]
    if not isinstance(value, list) or any(isinstance(item, list | dict) for item in value):
        return None
    texts = ["" if item is None else str(item).strip() for item in value]
    while texts and not texts[-1]:
        texts.pop()
    own = [re.match(LABEL.format("([A-Z])"), text.translate(HALF_WIDTH)) for text in texts]
    letters = [label[1] for label in own if label]
    if not any(labels) and sorted(letters) == list(LETTERS[: len(texts)]):
        texts = [texts[letters.index(letter)] for letter in sorted(letters)]  # as in "B. p", "A. q"
    return Choices(texts, [str(label) for label in labels] if any(labels) else ())


def letters_of(answer: str) -> str:
    """Return the letters of an answer such as "b", "(B)", "AC" or "C, A", in alphabetical order."""
    text = unicodedata.normalize("NFKC", answer)
    if not LETTER_LIST.fullmatch(text.upper() if not re.search("[a-z]{2}", text) else text):
        return ""
    letters = re.sub("and|[^A-Za-z]", "", text).upper()
    return "".join(sorted(letters)) if len(set(letters)) == len(letters) else ""


def with_text(answer: str, texts: Sequence[str]) -> set[str]:
    """Return the letter of each choice whose text is the answer, with or without its label."""
    pairs = list(zip(LETTERS, texts, strict=False))
    exact = {letter for letter, text in pairs if text == answer}
    return exact or {key for key, text in pairs if _plain(key, text) == _plain(key, answer)}


def _plain(letter: str, text: str) -> str:
    plain = unicodedata.normalize("NFKC", text)
    return re.sub(f"^{LABEL.format(letter)}(?=.)", "", plain).strip().casefold()
