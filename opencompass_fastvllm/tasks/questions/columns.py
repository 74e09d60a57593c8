"""Tell from a header's names what each column of a question file holds."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from string import ascii_uppercase as LETTERS
from typing import NamedTuple

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.tasks.questions.cells import WHOLE_ROW, Cell, Row, filled, unpacked
from opencompass_fastvllm.tasks.questions.fields import nested_field
from opencompass_fastvllm.tasks.questions.tables import NoHeader, Table, read_table

# The names of each role, as patterns of what `bare` returns. Earlier names come first.
NAMES = {
    "system": "system systemprompt systemmessage 系统提示词?",
    "instruction": "instructions? 指令 题目要求",
    "context": r"(context|passage|paragraph|材料)s?\d* body article story background premise "
    "hypothesis scenario table 阅读材料 背景 背景材料 上下文 文章 短文 原文 案例",
    "question": "question questions problem prompt 问题 题目 题干 试题 提问 query questiontext "
    "questionstem problemtext problemstatement stem (题目|试题|问题)(内容|描述) input 输入",
    "messages": "messages conversations?",
    "text": "text",  # the question, if there is no other
    "image": r"(image|img|picture)s?(path|file|url|name)?s?\d* (图片|图像|配图)(路径)?\d*",
    "choices": "(answer)?(choices|options) choicestext option choice endings "
    "(答案|题目)?选项(内容)? [备候]选(项|答案)?",
    "wrong answers": r"(incorrect|wrong)(answer|option|choice)s?\d* distractors?\d* "
    r"(错误答案|错误选项|干扰项)\d*",
    "answer": "answer answers correctanswer gold target 答案 finalanswer groundtruth answerkey "
    "(gold|golden|reference|expected|right)answers? correct(option|choice) "
    "(标准|正确|参考|最终)答案 正确选项 label",
    # These count only if no column above is the answer.
    "solution": "solution (answer|correct)(index|idx|letter) correct (expected)?output response "
    "reference 输出 回答 解答",
    "aliases": "(answer)?aliases (accepted|acceptable|alternative)answers",
    "several parts": "ismultipleanswer",
}
CHOICE = re.compile(
    r"(?!options$|choices$|answers$)(?:options?|choices?|answer|op|备?选项|答案)?([a-z])(?:选?项)?"
    r"|(?:option|choice|answer|ending|备?选项)(\d\d?|[一二三四五六七八九])"
)
VERL_PROMPT, VERL_ANSWER = "prompt", "reward_model.ground_truth"
LONGEST_NAME = 100
REMARK = re.compile(r"[(\[【].*[)\]】]")


class Columns(NamedTuple):
    """The column names that the user gave."""

    question: str | None = None
    answer: str | None = None
    choices: Sequence[str] = ()
    answer_optional: bool = False  # as when a scorer or a judge needs no gold
    context: Sequence[str] = ()
    images: Sequence[str] = ()

    @property
    def may_lack_answer(self) -> bool:
        return self.answer_optional and not self.answer

    @property
    def names(self) -> list[str]:
        given = (self.question, self.answer, *self.choices, *self.context, *self.images)
        return [name for name in given if name]


def bare(cell: Cell) -> str:
    """Return a name without its letter case, spaces, punctuation or full-width forms."""
    if not isinstance(cell, str):
        return ""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", cell).casefold())


def listed(row: Row) -> str:
    return f"{', '.join(repr(cell) for cell in row.cells.values()):.200}"


class Header:
    """Finds columns by their role, or by the name that the user gave."""

    def __init__(self, row: Row, given: Columns, empty: Collection[int] = ()) -> None:
        self.row = row
        if self.named(VERL_PROMPT) and self.named(VERL_ANSWER):
            has_gold = not (given.answer_optional and {*self.named(VERL_ANSWER)} <= {*empty})
            answer = given.answer or (VERL_ANSWER if has_gold else None)
            given = given._replace(question=given.question or VERL_PROMPT, answer=answer)
        self.given = given
        self.names = {column: _known_name(cell) for column, cell in row.cells.items()}
        # A column that is empty in every row has no role.
        self._filled = {column: name for column, name in self.names.items() if column not in empty}

    def is_complete(self) -> bool:
        questions = self.questions()
        has_answer = self.given.may_lack_answer or {*self.answers()} - {*questions[:1]}
        return bool(questions and has_answer)

    def title(self, column: int) -> str:
        return str(self.row.cells.get(column, f"column {column + 1}"))

    def having(self, role: str) -> list[int]:
        return [
            column
            for pattern in NAMES[role].split()
            for column, name in self._filled.items()
            if re.fullmatch(pattern, name)
        ]

    def named(self, name: str) -> list[int]:
        cells = self.row.cells.items()
        exact = [column for column, cell in cells if cell == name]
        return exact or [column for column, cell in cells if bare(cell) == bare(name) != ""]

    def all_named(self, names: Sequence[str]) -> list[int]:
        for name in names:
            if not self.named(name):
                raise ConfigError(
                    f"{self.row.place} has no column {name!r}. It has {listed(self.row)}."
                )
        return [column for name in names for column in self.named(name)]

    def questions(self) -> list[int]:
        if self.given.question:
            return self.named(self.given.question)
        asked = self.having("question") + self.having("messages")
        return (asked or self.having("instruction")) + self.having("text")

    def answers(self) -> list[int]:
        if self.given.answer:
            return self.named(self.given.answer)
        return self.having("answer") or self.having("solution") or self.having("aliases")

    def choices(self) -> list[int]:
        """Return the columns that hold one choice each, or else those that hold them all."""
        if self.given.choices:
            return self.all_named(self.given.choices)
        places = {
            column: place
            for column, name in self.names.items()
            if (place := choice_place(name)) is not None
        }
        first = -1 if -1 in places.values() else 0
        size = next(n for n in range(len(places) + 1) if first + n not in places.values())
        if size < 2 or not places.keys() & self._filled.keys():
            found = self.having("choices")
            return [column for column in found if self.names[column] == self.names[found[0]]]
        if {first + size + 1, first + size + 2} & {*places.values()}:
            raise ConfigError(
                f"{self.row.place} has no choice {LETTERS[size]}, but has the next. Add it, or "
                "name the columns with --choice-columns."
            )
        lettered = [column for column in places if places[column] < first + size]
        self.require_distinct({column: places[column] for column in lettered})
        return sorted(lettered, key=places.__getitem__)

    def require_distinct(self, meanings: Mapping[int, object]) -> None:
        seen: dict[object, int] = {}
        for column, meaning in meanings.items():
            if (other := seen.setdefault(meaning, column)) != column:
                raise ConfigError(
                    f"{self.row.place} has two columns for one thing, {self.title(other)!r} and "
                    f"{self.title(column)!r}. Rename one."
                )


def read_rows(path: Path, given: Columns) -> tuple[Header, list[Row], Table]:
    """Return a file's header, the rows that hold its questions, and the table they are from."""
    dotted = [name for name in dict.fromkeys([*given.names, VERL_ANSWER]) if "." in name]

    def is_header(row: Row) -> bool:
        return Header(_with_nested(row, _nested_columns(row, dotted)), given).is_complete()

    try:
        table = read_table(path, is_header)
    except NoHeader as error:
        raise ConfigError(
            f"{path} has no header with {given.question or 'question'!r} and "
            f"{given.answer or 'answer'!r}. {error.widest.place} has {listed(error.widest)}. Add a "
            "header, or name the columns with --question-column and --answer-column."
        ) from None
    rows, nested = table.rows, _nested_columns(table.header, dotted)
    for column, (name, parent) in list(nested.items()):
        field = name.removeprefix(f"{table.header.cells[parent]}.")
        if _copy_field(rows, parent, field, column):
            continue
        del nested[column]
        if name in given.names:
            held = next((unpacked(row.cells[parent]) for row in rows if parent in row.cells), "")
            fields = f" Its fields are {', '.join(held):.200}." if isinstance(held, dict) else ""
            raise ConfigError(f"No row of {path} has a value at {name!r}. Check the name.{fields}")
    header = Header(_with_nested(table.header, nested), given)
    for row in table.others:
        other = Header(row, given)
        is_alike = other.questions() or other.answers() or len(row.cells) == len(header.names)
        if is_alike and len(row.cells) > 1:
            raise ConfigError(
                f"{header.row.place} begins a table of questions, and {row.place} may begin "
                f"another, with {listed(row)}. Give each its own file."
            )
    if rows and _completes(header, rows[0]):
        header = Header(header.row._replace(cells=header.row.cells | rows[0].cells), given)
        rows = rows[1:]
    if not (rows := _without_repeated_header(header, rows)):
        raise ConfigError(f"{path} has a header and no questions. Add some.")
    empty = header.names.keys() - {column for row in rows for column in row.cells}
    return Header(header.row, given, empty), rows, table


def _nested_columns(header: Row, dotted: Sequence[str]) -> dict[int, tuple[str, int]]:
    """Number a new column for each dotted name, with that name and the column that holds it."""
    found = [
        (name, column)
        for name in dotted
        for column, title in header.cells.items()
        if name.startswith(f"{title}.") and name not in header.cells.values()
    ]
    return dict(zip(count(WHOLE_ROW - 1, -1), found))


def _with_nested(header: Row, nested: Mapping[int, tuple[str, int]]) -> Row:
    return header._replace(cells=header.cells | {n: name for n, (name, _) in nested.items()})


def _copy_field(rows: list[Row], parent: int, field: str, column: int) -> bool:
    """Give a nested field a column of its own, and return whether any row has it."""
    is_found = False
    for row in rows:
        with suppress(KeyError):
            row.cells.update(filled([(column, nested_field(row.cells[parent], field))]))
            is_found = True
    return is_found


def _completes(header: Header, row: Row) -> bool:
    """Return whether a row only adds A, B and C under a merged heading such as "choices"."""
    added = [bare(cell) for n, cell in row.cells.items() if cell != header.row.cells.get(n)]
    return len(added) > 1 and list(map(choice_place, added)) == list(range(len(added)))


def _without_repeated_header(header: Header, rows: list[Row]) -> list[Row]:
    """Drop the copies of the header that joined files have."""

    def names_in(row: Row) -> dict[int, str]:
        short = (item for item in row.cells.items() if len(item[1]) < LONGEST_NAME)
        return {column: bare(cell) for column, cell in short}

    own = names_in(header.row)
    needed = {own.get(column) for column in header.questions()[:1] + header.answers()[:1]}
    kept = []
    for row in rows:
        if not needed <= {*(names := names_in(row)).values()}:
            kept.append(row)
        elif names != own:
            raise ConfigError(f"{row.place} is a header with other columns. Give it its own file.")
    return kept


def choice_place(name: str) -> int | None:
    """Return 0 for names such as "A" and "option 1", 1 for "B", and so on; -1 for "option 0"."""
    if not (found := CHOICE.fullmatch(name)):
        return None
    if found[1]:
        return LETTERS.index(found[1].upper())
    return int(found[2] if found[2].isdecimal() else unicodedata.numeric(found[2])) - 1


def _is_known(name: str) -> bool:
    patterns = (pattern for names in NAMES.values() for pattern in names.split())
    return bool(CHOICE.fullmatch(name)) or any(re.fullmatch(each, name) for each in patterns)


def _known_name(cell: Cell) -> str:
    """Return the bare name, without a remark such as "(required)" unless that is part of it."""
    if not isinstance(cell, str) or len(cell) >= LONGEST_NAME:
        return ""
    short = bare(REMARK.sub("", unicodedata.normalize("NFKC", cell)))
    return short if _is_known(short) and not _is_known(bare(cell)) else bare(cell)
