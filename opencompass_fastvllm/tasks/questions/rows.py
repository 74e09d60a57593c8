"""Make one question from one row of a table."""

import json
import re
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from string import ascii_uppercase as LETTERS
from typing import NamedTuple

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.tasks.questions import golds
from opencompass_fastvllm.tasks.questions.cells import (
    PICTURE,
    Cell,
    Number,
    Row,
    Unreadable,
    spells_a_list,
    texts_of,
    unpacked,
)
from opencompass_fastvllm.tasks.questions.chats import (
    Message,
    asked_in,
    has_blocks,
    messages_in,
    with_images,
)
from opencompass_fastvllm.tasks.questions.choices import Choices, in_cell, in_text, letters_of
from opencompass_fastvllm.tasks.questions.columns import Header, choice_place
from opencompass_fastvllm.tasks.questions.fields import Fields, plain
from opencompass_fastvllm.tasks.questions.layout import Layout
from opencompass_fastvllm.tasks.questions.pictures import images_in

# TriviaQA and SQuAD keep the accepted answers under these keys of an object.
ANSWER_KEYS = ("value", "text", "aliases")
NEEDS_IMAGE = re.compile(r"\A<image>|<image>\Z|<image \d+>")


class Question(NamedTuple):
    text: str
    answers: list[str]  # any of these is right; with choices, the one item is their letters
    choices: Sequence[str] = ()  # to list under the text
    letters: str = ""  # of the choices, whether they are listed or in the text
    system: str = ""
    images: Sequence[str] = ()
    messages: Sequence[Message] = ()  # to send as they are; `text` is then the last one's text
    fields: Fields = Fields()


class RowReader(NamedTuple):
    folder: Path  # where relative paths start
    header: Header
    layout: Layout
    separator: str  # of a CSV, and otherwise ""

    def read(self, row: Row) -> tuple[Question, Choices]:
        """Return the row's question, and any choices that its answer must be matched with."""
        layout = self.layout
        if PICTURE in row.cells.values():
            raise ConfigError(f"{row.place} cannot be read, since {PICTURE.reason}.")
        if max(row.cells) > max(*self.header.row.cells, *layout.choices):
            raise ConfigError(
                f"{row.place} has more cells than the header. Put a text that holds the separator "
                "in double quotes."
            )
        messages = messages_in(row.cells.get(layout.question[0], ""))
        asked, choices = self._asked(row, messages)
        before = self._text(row, layout.instruction + layout.context)
        text = "\n\n".join(filter(None, [before, asked, self._text(row, layout.input)]))
        answers, wrong = self._answers(row, choices), self._items(row, layout.wrong_answers)
        for each in (*answers, *choices.texts, *wrong) if self.separator else ():
            golds.refuse_damage(row.place, text, each)
        cells = self._cells(row, layout.image)
        images = images_in(cells, self.folder, row.place) or ()
        if not images and not has_blocks(messages) and NEEDS_IMAGE.search(text):
            raise ConfigError(
                f"{row.place} marks a place for an image, and has none. Add one, or name its "
                "column with --image-column."
            )
        system, fields = self._text(row, layout.system), self._named(row)
        question = Question(text, answers, (), "", system, images, messages or (), fields)
        question = self._with_messages(question, row, [*choices.texts, *wrong])
        if choices.texts:
            letters = LETTERS[: len(choices.texts)]
            return question._replace(choices=choices.texts, letters=letters), choices
        if answers == [""]:
            return question, choices
        if wrong and not messages:
            return _among(question, wrong, row.place), choices
        if self.separator not in ("", ","):
            golds.refuse_decimal_comma(row.place, answers[0])
        return _with_own_choices(question, row.place), choices

    def _named(self, row: Row) -> Fields:
        titles = self.header.row.cells.items()
        return Fields((str(title), plain(row.cells.get(n))) for n, title in titles if n >= 0)

    def _cells(self, row: Row, columns: Sequence[int]) -> list[Cell]:
        for column in columns:
            if isinstance(cell := row.cells.get(column), Unreadable):
                title = self.header.title(column)
                raise ConfigError(f"{row.place}: its {title} cannot be read, since {cell.reason}.")
        return [row.cells[column] for column in columns if column in row.cells]

    def _text(self, row: Row, columns: Sequence[int]) -> str:
        return "\n\n".join(map(_as_text, self._cells(row, columns)))

    def _items(self, row: Row, columns: Sequence[int]) -> list[str]:
        """Return the texts in these columns, each of which may hold a list."""
        cells = self._cells(row, columns)
        lists = [unpacked(cell) if cell == "[]" or spells_a_list(cell) else cell for cell in cells]
        return list(filter(None, texts_of(lists)))

    def _asked(self, row: Row, messages: list[Message]) -> tuple[str, Choices]:
        [asked] = self._cells(row, self.layout.question) or [""]
        asked = asked_in(messages, row.place) if messages else asked
        columns = self.layout.choices
        cells = self._cells(row, columns)
        if isinstance(nested := unpacked(asked), dict) and "stem" in nested:  # as in ARC
            asked, listed = nested["stem"], nested.get("choices") or []
        elif row.cells.keys() & columns[1:] or not cells or self._is_one_choice(columns[0]):
            listed = texts_of([row.cells.get(column) for column in columns])
        else:
            [listed] = cells
        if isinstance(asked, list) and len(asked) == 1:
            [asked] = asked
        if not isinstance(asked, str) or not (asked or row.cells.keys() & self.layout.instruction):
            raise ConfigError(f"{row.place} needs one question. Fill it in, or remove the row.")
        choices = in_cell(listed)
        texts = choices.texts if choices else ()
        if choices is None or len(texts) == 1 or len(texts) > len(LETTERS) or not all(texts):
            raise ConfigError(
                f"{row.place} needs 2 to 26 choices with no gap: in columns, in a list, or in one "
                "cell as in 'A. neon B. iron'. Leave them all empty for an open question."
            )
        return asked.strip(), choices

    def _is_one_choice(self, column: int) -> bool:
        return choice_place(self.header.names[column]) is not None

    def _answers(self, row: Row, choices: Choices) -> list[str]:
        if self.header.given.answer_optional and not row.cells.keys() & self.layout.answer:
            return [""]
        column = next((n for n in self.layout.answer if n in row.cells), self.layout.answer[0])
        [cell] = self._cells(row, [column]) or [""]
        is_plural = self.header.names[column].endswith(("s", "finalanswer"))
        answers = _accepted(cell)
        if isinstance(cell, str) and cell not in choices.texts:
            # A CSV spells a list out. But "[1, 2]" may be an interval, and "['a']" a program's.
            items = _accepted(value := unpacked(cell))
            is_object = isinstance(value, dict) and (
                is_plural or "aliases" in map(str.lower, value)
            )
            are_places = bool(choices.texts) and all(map(str.isdecimal, items))
            are_letters = all(map(letters_of, items)) and (choices.texts or cell.isupper())
            is_list = spells_a_list(cell) and (is_plural or are_letters)
            answers = items if items and (is_object or are_places or is_list) else answers
        if not answers and self.header.given.answer_optional:  # a scorer knows its own golds
            return [json.dumps(plain(cell), ensure_ascii=False)]
        if not answers:
            raise ConfigError(f"{row.place} needs one answer. Fill it in, or remove the row.")
        if choices.texts:
            return answers
        if self._text(row, self.layout.several_parts).lower() == "true":
            return [", ".join(answers)]
        if len(answers) > 1 and not is_plural and all(isinstance(each, Number) for each in cell):
            if self.header.given.answer_optional:
                return [f"[{', '.join(answers)}]"]
            raise ConfigError(
                f"{row.place}: its answer is a list of numbers. If any of them is right, name the "
                "column 'answers'. If the whole list is, put it in quotes."
            )
        return list(dict.fromkeys([*answers, *self._items(row, self.layout.aliases)]))

    def _with_messages(self, question: Question, row: Row, listed: Sequence[str]) -> Question:
        """Put the row's system message and images into its messages."""
        if not question.messages:
            return question
        messages = list(question.messages)
        sent = " ".join(texts_of(messages))
        if missing := [text for text in listed if text not in sent]:
            raise ConfigError(
                f"{row.place}: its messages are sent as they are, and lack the choice "
                f"{missing[0]!r:.60}. Add the choices to them, or give the question as text."
            )
        if question.system and messages[0]["role"] != "system":
            messages.insert(0, {"role": "system", "content": question.system})
        messages = with_images(messages, question.images, self.folder, row.place)
        return question._replace(messages=messages, system="", images=())


def _as_text(cell: Cell) -> str:
    if isinstance(cell, list) and all(isinstance(item, str) for item in cell):
        return "\n".join(cell)
    return cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)


def _accepted(cell: Cell) -> list[str]:
    if isinstance(cell, dict):
        values = {key.lower(): value for key, value in cell.items()}
        keys = values if values.keys() == {"target"} else ANSWER_KEYS  # as in Search-R1
        return [text for key in keys for text in _accepted(values.get(key) or [])]
    if isinstance(cell, list):
        # A list within a list is a matrix, and no list of accepted answers.
        is_flat = not any(isinstance(item, list) for item in cell)
        return [text for item in cell if is_flat for text in _accepted(item)]
    return list(filter(None, texts_of(cell)))


def _among(question: Question, wrong: Sequence[str], place: str) -> Question:
    """List the answer among the wrong ones, in an order that only the texts decide."""
    texts = list(dict.fromkeys([*question.answers, *wrong]))
    if len(texts) > len(LETTERS) or len(texts) == len(question.answers):
        raise ConfigError(f"{place} needs 2 to 26 different choices. Change its wrong answers.")
    texts.sort(key=lambda text: sha256(json.dumps([question.text, text]).encode()).digest())
    gold = "".join(sorted(LETTERS[texts.index(answer)] for answer in question.answers))
    return question._replace(answers=[gold], choices=texts, letters=LETTERS[: len(texts)])


def _with_own_choices(question: Question, place: str) -> Question:
    """Make it a choice question if its text lists the choices that its answer names."""
    named = list(map(letters_of, question.answers))
    if not all(named):
        return question
    _, texts = in_text(question.text)
    letters, gold = LETTERS[: len(texts)], "".join(named)
    if not set(gold) <= set(letters):
        return question
    if len(named) > 1 and (len(set(gold)) < len(gold) or in_text(texts[-1])[1]):
        raise ConfigError(f"{place} holds several questions. Give each its own row.")
    first, *rest = question.answers
    is_plain = not rest and first.isascii() and (len(gold) == 1 or first.isupper())
    answer = first if is_plain else "".join(sorted(gold))
    return question._replace(answers=[answer], letters=letters)
