"""Decide which columns of a table make its questions, from their names and what they hold."""

import re
from collections.abc import Callable, Sequence
from itertools import count, takewhile
from typing import NamedTuple

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.tasks.questions.cells import Row, texts_of, unpacked
from opencompass_fastvllm.tasks.questions.chats import messages_in
from opencompass_fastvllm.tasks.questions.choices import letters_of
from opencompass_fastvllm.tasks.questions.columns import Header
from opencompass_fastvllm.tasks.questions.pictures import holds_pictures

INPUT_NAMES = ("input", "输入")
KEY_NAMES = ("correct", "correctletter", "answerletter")
SHOWS_ANSWER = re.compile("answer|solution|explanation|rationale|答案|解[析答]")
NUMBER_OR_SOLUTION = re.compile(r"\A[-+$\d.,/ %]+\Z|\\boxed|####")


class Layout(NamedTuple):
    """The columns of each role. The first six are in the order that the model reads them."""

    system: list[int]
    image: list[int]
    instruction: list[int]
    context: list[int]
    question: list[int]
    input: list[int]
    choices: list[int]
    wrong_answers: list[int]
    answer: list[int]  # each row's answer is in the first of these that it fills
    aliases: list[int]
    several_parts: list[int]


def lay_out(header: Header, rows: Sequence[Row]) -> Layout:
    for role, columns in (("question", header.questions()), ("answer", header.answers())):
        if not columns and not (role == "answer" and header.given.may_lack_answer):
            raise ConfigError(f"{rows[0].place} needs one {role}, as every row does. Fill them in.")
    question, *others = header.questions()
    header.require_distinct({n: header.names[n] for n in header.questions() + header.answers()})
    taken = {question, *header.answers()}

    def claim(columns: Sequence[int]) -> list[int]:
        free = [column for column in dict.fromkeys(columns) if column not in taken]
        taken.update(free)
        return free

    def adding(columns: Sequence[int]) -> list[int]:
        return claim([column for column in columns if _adds_to(question, column, rows)])

    context = claim(header.all_named(header.given.context))
    images = claim(header.all_named(header.given.images))
    choices = claim(_with_unnamed(header, header.choices(), rows))
    others = [
        column
        for column in others
        if not _translates(header.names[question], header.names[column])
        and not _restates(question, column, rows)
    ]
    inputs = adding([column for column in others if header.names[column] in INPUT_NAMES])
    others = [column for column in others if not _all(rows, column, str.isdecimal)]
    if all(messages_in(row.cells.get(question, "")) for row in rows):
        if context:
            raise ConfigError(
                f"{header.title(question)!r} holds chat messages, which are sent as they are. "
                "Drop --context-column, or name a column of text with --question-column."
            )
        # Messages are sent as they are, so no text is put around them.
        inputs, others = [], []
        taken.update(header.having("instruction"), header.having("context"))
    return Layout(
        system=claim(header.having("system")),
        image=images or claim(sorted(header.having("image") or _pictures(header, rows))),
        instruction=adding(header.having("instruction") + others),
        context=context or adding(sorted(header.having("context"))),
        question=[question],
        input=inputs,
        choices=choices,
        wrong_answers=[] if choices else claim(header.having("wrong answers")),
        answer=_answer_columns(header, rows, bool(choices)),
        aliases=claim(header.having("aliases")),
        several_parts=claim(header.having("several parts")),
    )


def _with_unnamed(header: Header, choices: list[int], rows: Sequence[Row]) -> list[int]:
    """Add the columns that one merged heading spans. Only the first of them has its name."""
    if len(choices) != 1 or header.given.choices:
        return choices
    unnamed = {column for row in rows for column in row.cells} - header.row.cells.keys()
    return [*choices, *takewhile(unnamed.__contains__, count(choices[0] + 1))]


def _pictures(header: Header, rows: Sequence[Row]) -> set[int]:
    """Return the columns that hold images as bytes, except those that may show the answer."""
    found = {n for row in rows for n, cell in row.cells.items() if holds_pictures(cell)}
    return {n for n in found if not SHOWS_ANSWER.search(header.names.get(n, ""))}


def _text(row: Row, column: int) -> str:
    return " ".join(" ".join(texts_of(unpacked(row.cells.get(column, "")))).split())


def _all(rows: Sequence[Row], column: int, holds: Callable[[str], object]) -> bool:
    return all(holds(_text(row, column)) for row in rows if column in row.cells)


def _adds_to(question: int, column: int, rows: Sequence[Row]) -> bool:
    return any(_text(row, column) not in _text(row, question) for row in rows)


def _translates(question: str, name: str) -> bool:
    return name.isascii() != question.isascii() and name not in (*INPUT_NAMES, "text")


def _restates(question: int, column: int, rows: Sequence[Row]) -> bool:
    """Return whether a column is a finished prompt, or a transcript, made from the question."""
    own = [row for row in rows if row.cells.keys() >= {question, column}]
    restating = (
        not isinstance(row.cells[column], str) or _text(row, question) in _text(row, column)
        for row in own
    )
    return 2 * sum(restating) > len(own)


def _answer_columns(header: Header, rows: Sequence[Row], has_choices: bool) -> list[int]:
    """Return the columns that could be the answer, if they agree in every row."""
    columns = header.answers()
    if header.given.answer or not columns:
        return columns
    lettered = [column for column in columns if _all(rows, column, letters_of)]
    if has_choices and lettered:
        # AGIEval keeps its letters in one column, and the answers of open questions in another.
        beside = {column for row in rows if row.cells.keys() & lettered for column in row.cells}
        columns = [column for column in columns if column in lettered or column not in beside]
    elif header.names[columns[-1]] == "label" and not (lettered or has_choices):
        columns = _without_category(header, rows, columns)
    elif not (lettered or has_choices):
        # A quiz may keep its choices under "answers", and the right one's letter beside them.
        keys = [n for n in header.having("solution") if _all(rows, n, letters_of)]
        columns = list(dict.fromkeys(columns + [n for n in keys if header.names[n] in KEY_NAMES]))
    for row in rows if len(columns) > 1 else ():
        own = [column for column in columns if column in row.cells]
        for other in own[1:]:
            if not _agree(_text(row, own[0]), _text(row, other)):
                raise _two_answers(header, row, own[0], other)
    return columns


def _without_category(header: Header, rows: Sequence[Row], columns: list[int]) -> list[int]:
    """Tell a label that is the answer from one that is a category, such as "algebra"."""
    *others, label = columns
    if not (rivals := others or header.having("solution")[:1]):
        return columns
    both = [row for row in rows if row.cells.keys() >= {label, rivals[0]}]
    if all(_text(row, label) in _text(row, rivals[0]) for row in both):
        return columns
    is_a_word = _all(rows, label, lambda text: not re.search(r"\d", text))
    if is_a_word and _all(rows, rivals[0], NUMBER_OR_SOLUTION.search):
        return rivals
    return [*rivals, label]


def _agree(first: str, second: str) -> bool:
    """Return whether two answers are the same, or one is a solution that ends in the other."""
    short, long = sorted((first.replace(",", ""), second.replace(",", "")), key=len)
    return short == long or long.endswith(f"#### {short}") or f"\\boxed{{{short}}}" in long


def _two_answers(header: Header, row: Row, first: int, second: int) -> ConfigError:
    return ConfigError(
        f"{row.place}: {header.title(first)!r} and {header.title(second)!r} could each be the "
        "answer, and they differ. Name the right one with --answer-column."
    )
