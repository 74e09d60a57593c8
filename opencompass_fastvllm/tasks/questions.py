"""Read a user's own questions, with their answers or lettered choices. See docs/eval.md."""

import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from string import ascii_uppercase as LETTERS
from typing import NamedTuple

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.tasks.tables import Cell, Row, Unreadable, readings

# If a file has several of these columns, the first in this list is used.
QUESTION_NAMES = ("question", "questions", "problem", "prompt", "input", "问题", "题目")
ANSWER_NAMES = (
    "answer", "answers", "correctanswer", "gold", "target", "label", "solution", "答案",
)  # fmt: skip
LIST_NAMES = ("choices", "options")
CHOICE_PREFIXES = ("option", "choice", "选项")
CHOICE_NAMES = [
    [
        letter,
        f"answer{letter}",
        *(start + end for start in CHOICE_PREFIXES for end in (letter, str(n))),
    ]
    for n, letter in enumerate(LETTERS, 1)
]
DECIMAL_COMMA = re.compile(r"-?\d+,\d+ ?%?")
OWN_CHOICE = re.compile(r"\bB[).:：、]")
LETTER = re.compile(r"\(?([A-Za-z])[).]?")
ROWS_ABOVE_HEADER = 30


class Columns(NamedTuple):
    """The column names that the user gave."""

    question: str | None = None
    answer: str | None = None
    choices: Sequence[str] = ()


class Question(NamedTuple):
    text: str
    answer: str  # a letter, if there are choices
    choices: list[str]


class Header(NamedTuple):
    names: list[str]
    question: int
    answer: int
    choices: list[int]


def read_questions(path: Path, columns: Columns) -> list[Question]:
    tables, found = list(readings(path)), []
    for rows in tables:
        for number, row in enumerate(rows[:ROWS_ABOVE_HEADER]):
            if header := _as_header(row, columns):
                found.append((header, row, rows[number + 1 :]))
                break
    if not found:
        raise _no_header(path, tables, columns)
    if len(found) > 1:
        places = " and ".join(row.place for _, row, _ in found[:2])
        raise ConfigError(f"{places} each begin a table of questions. Give each its own file.")
    header, heading, rows = found[0]
    # Files that were joined repeat the header.
    filled = [row for row in rows if not _is_blank(row.cells) and _names(row) != header.names]
    for row in filled:
        if {header.names[header.question], header.names[header.answer]} <= {*_names(row)}:
            raise ConfigError(f"{row.place} is a header with other columns. Give it its own file.")
    questions = [_question(row, header) for row in filled]
    if not questions:
        raise ConfigError(f"{path} has a header and no questions. Add some.")
    all_are_letters = all(map(_named_letter, questions))
    if header.choices:
        pairs = zip(filled, questions, strict=True)
        return [
            question._replace(answer=_letter(row, question, all_are_letters))
            for row, question in pairs
        ]
    if all_are_letters and _may_miss_choices(header, questions):
        raise ConfigError(
            f"{heading.place}: every answer is a letter, but no choices were found among "
            f"{_listed(heading)}. Name them with --choice-columns, or remove the unused columns."
        )
    return questions


def _may_miss_choices(header: Header, questions: Sequence[Question]) -> bool:
    has_spare_columns = len(list(filter(None, header.names))) >= 4
    return has_spare_columns and not any(OWN_CHOICE.search(question.text) for question in questions)


def _bare(cell: Cell) -> str:
    return re.sub(r"[\W_]", "", cell.casefold()) if isinstance(cell, str) else ""


def _names(row: Row) -> list[str]:
    cells = list(row.cells)
    while cells and _is_blank(cells[-1:]):
        cells.pop()
    return list(map(_bare, cells))


def _is_blank(cells: Sequence[Cell]) -> bool:
    return all(isinstance(cell, str) and not cell.strip() for cell in cells)


def _as_header(row: Row, columns: Columns) -> Header | None:
    names = _names(row)

    def first_of(wanted: Sequence[str]) -> int | None:
        return next((names.index(name) for name in map(_bare, wanted) if name in names), None)

    question = first_of([columns.question] if columns.question else QUESTION_NAMES)
    answer = first_of([columns.answer] if columns.answer else ANSWER_NAMES)
    if question is None or answer is None:
        return None
    for name in columns.choices:
        if _bare(name) not in names:
            raise ConfigError(f"{row.place} has no column {name!r}. It has {_listed(row)}.")
    lettered = list(map(first_of, CHOICE_NAMES))
    places = [first_of([name]) for name in columns.choices]
    places = places or list(takewhile(lambda place: place is not None, lettered))
    if len(places) < 2 and not columns.choices:
        places = [first_of(LIST_NAMES)]
    elif not columns.choices and any(place is not None for place in lettered[len(places) :][:2]):
        raise ConfigError(
            f"{row.place} has no choice {LETTERS[len(places)]}, but has the next. Add it, or name "
            "the columns with --choice-columns."
        )
    elif not columns.choices and first_of(["option0", "choice0"]) is not None:
        raise ConfigError(f"{row.place} counts choices from 0. Name them with --choice-columns.")
    choices = [place for place in places if place not in (None, question, answer)]
    header = Header(names, question, answer, [place for place in choices if place is not None])
    for place in (question, answer, *header.choices):
        if names.count(names[place]) > 1:
            raise ConfigError(f"{row.place} has two columns {row.cells[place]!r}. Rename one.")
    return header


def _listed(row: Row) -> str:
    return f"{', '.join(repr(cell) for cell in row.cells if cell):.200}"


def _no_header(path: Path, tables: Sequence[list[Row]], columns: Columns) -> ConfigError:
    rows = [row for rows in tables for row in rows[:ROWS_ABOVE_HEADER] if any(_names(row))]
    if not rows:
        for row in (row for rows in tables for row in rows):
            if row.cells and isinstance(cell := row.cells[0], Unreadable):
                return ConfigError(f"{row.place} cannot be read, since {cell.reason}.")
        return ConfigError(f"{path} is empty. It needs a header, and then a question in each row.")
    widest = max(rows, key=lambda row: len(list(filter(None, _names(row)))))
    return ConfigError(
        f"{path} has no header with {columns.question or 'question'!r} and "
        f"{columns.answer or 'answer'!r}. {widest.place} has {_listed(widest)}. Add a header, or "
        "name the columns with --question-column and --answer-column."
    )


def _question(row: Row, header: Header) -> Question:
    if not _is_blank(row.cells[len(header.names) :]):
        raise ConfigError(
            f"{row.place} has more cells than the header. Put a text that holds the separator "
            "in double quotes."
        )
    cells = row.cells + [""] * len(header.names)

    def texts(place: int, is_needed: bool) -> list[str]:
        cell, name = cells[place], header.names[place]
        if isinstance(row.cells[0], Unreadable) and len(row.cells) == 1:
            cell = row.cells[0]
        if isinstance(cell, Unreadable):
            raise ConfigError(f"{row.place}: its {name} cannot be read, since {cell.reason}.")
        found = [text.strip() for text in ([cell] if isinstance(cell, str) else cell)]
        if is_needed and not (len(found) == 1 and found[0]):
            raise ConfigError(f"{row.place} needs one {name}. Fill it in, or remove the row.")
        return found

    [text], [answer] = texts(header.question, True), texts(header.answer, True)
    choices = [choice for place in header.choices for choice in texts(place, False)]
    while choices and not choices[-1]:
        choices.pop()
    if header.choices and not (2 <= len(choices) <= len(LETTERS) and all(choices)):
        raise ConfigError(
            f"{row.place} needs 2 to 26 choices with no gap, in columns or in a JSON file's list."
        )
    if not choices and row.separator != "," and DECIMAL_COMMA.fullmatch(answer):
        raise ConfigError(
            f"{row.place}: the comma in the answer {answer!r} is unclear. Write a decimal with a "
            "point, thousands with no comma, and a list with a space after each comma."
        )
    return Question(text, answer, choices)


def _named_letter(question: Question) -> str | None:
    found, letters = LETTER.fullmatch(question.answer), LETTERS[: len(question.choices) or 10]
    return found[1].upper() if found and found[1].upper() in letters else None


def _letter(row: Row, question: Question, all_are_letters: bool) -> str:
    _, answer, choices = question
    letters = LETTERS[: len(choices)]
    pairs = zip(letters, choices, strict=True)
    meant = {letter for letter, choice in pairs if choice.casefold() == answer.casefold()}
    if named := _named_letter(question):
        # If other rows give their answer as text, "C" may be a text too, as in vitamin C.
        meant = {named} | (set() if all_are_letters else meant)
    if len(meant) != 1 or (answer.isdecimal() and int(answer) <= len(choices)):
        # A small number may be a choice's text, or its place counted from 0 or from 1.
        raise ConfigError(
            f"{row.place}: the answer {answer!r:.60} does not name one choice for certain. Give "
            f"its letter, from A to {letters[-1]}, and a letter in every other row."
        )
    return meant.pop()
