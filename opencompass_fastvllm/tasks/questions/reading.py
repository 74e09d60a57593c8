"""Read all the questions of a file, check them as a whole, and account for its columns."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.tasks.questions import golds
from opencompass_fastvllm.tasks.questions.arrow_tables import is_dataset, local_folder
from opencompass_fastvllm.tasks.questions.cells import Row, spells_a_list, texts_of, unpacked
from opencompass_fastvllm.tasks.questions.chats import has_blocks
from opencompass_fastvllm.tasks.questions.columns import Columns, read_rows
from opencompass_fastvllm.tasks.questions.fields import Fields
from opencompass_fastvllm.tasks.questions.layout import lay_out
from opencompass_fastvllm.tasks.questions.rows import Question, RowReader

MAX_GROUPS = 500


class QuestionSet(NamedTuple):
    questions: list[Question]
    used: dict[str, list[str]]  # the names of the columns, by their role
    left_out: list[str]
    notes: list[str]

    def other_columns(self) -> list[dict[str, Any]]:
        """Return each row's columns that are neither its prompt nor its gold, by dotted name."""
        used = {name for names in self.used.values() for name in names}
        kept = (
            Fields({k: v for k, v in q.fields.items() if k not in used}) for q in self.questions
        )
        return [{k: v for k, v in row.flat() if k not in used and v is not None} for row in kept]

    def require_groups(self, columns: Sequence[str]) -> None:
        """Raise unless each of these columns divides the questions into a few groups."""
        rows = self.other_columns() if columns else []
        names = dict.fromkeys(name for row in rows for name in row)
        for column in columns:
            if column not in names:
                raise ConfigError(
                    f"--group-by needs a column beside the question and its answer, and {column!r} "
                    f"is not one. The file has {', '.join(map(repr, names)) or 'none':.300}."
                )
            cells = (row.get(column) for row in rows)
            values = {text for cell in cells for text in texts_of(cell)}
            if len(values) > MAX_GROUPS:
                raise ConfigError(
                    f"--group-by allows {MAX_GROUPS} groups, and {column!r} has {len(values):,} "
                    "values. Name a column of categories."
                )


def read_questions(path: Path, given: Columns) -> QuestionSet:
    header, rows, table = read_rows(path, given)
    layout = lay_out(header, rows)
    folder = (local_folder(path) or Path.cwd()) if is_dataset(path) else path.resolve().parent
    reader = RowReader(folder, header, layout, table.separator)
    questions, answered = [], {}
    for number, row in enumerate(rows):
        question, choices = reader.read(row)
        questions.append(question)
        if choices.texts and any(question.answers):
            answered[number] = golds.Answered(row.place, question.answers, choices)
    letters, note = golds.choice_golds(list(answered.values()), len(layout.choices) <= 1)
    for number, gold in zip(answered, letters, strict=True):
        questions[number] = questions[number]._replace(answers=[gold])

    used = {column for columns in layout for column in columns}
    spare = sorted({column for row in rows for column in row.cells} - used)
    open_rows = [
        (row, each)
        for row, each in zip(rows, questions, strict=True)
        if any(each.answers) and not each.letters
    ]
    titles = {column: header.title(column) for column in spare}
    _refuse_letters(open_rows, titles, bool(layout.choices or layout.wrong_answers))
    _refuse_unnamed_choices(open_rows, titles)
    if (table.separator or path.suffix.lower() == ".xlsx") and not given.answer:
        _refuse_spelled_lists(open_rows)
    roles = {role.replace("_", " "): columns for role, columns in layout._asdict().items()}
    sheets = [f"left out {row.place} and the rest of that table" for row in table.others]
    return QuestionSet(
        questions,
        {role: list(map(header.title, columns)) for role, columns in roles.items() if columns},
        [
            header.title(column)
            for column in sorted({*spare, *header.row.cells} - used)
            if column >= 0
        ],
        list(filter(None, [table.note, note, *sheets])),
    )


def _refuse_letters(
    open_rows: list[tuple[Row, Question]], spare: dict[int, str], has_choice_columns: bool
) -> None:
    """Raise if answers name choices that the model would never see."""
    false = "F" if any(question.answers == ["T"] for _, question in open_rows) else None
    lettered = [
        row
        for row, question in open_rows
        if not (question.images or has_blocks(question.messages))  # which may show the choices
        and false not in question.answers
        and all(golds.names_a_choice(question.text, answer) for answer in question.answers)
    ]
    if not lettered:
        return
    # An odd letter among other answers, such as carbon's symbol, is an answer like any other.
    count, total = len(lettered), len(open_rows)
    are_common = 2 * count + bool(spare) > total or count >= max(3, total / 5)
    have_own_column = any(
        [row for row, _ in open_rows if column in row.cells] == lettered for column in spare
    )
    if are_common or have_own_column or has_choice_columns:
        left_out = f" (left out: {', '.join(map(repr, spare.values())):.200})" if spare else ""
        raise ConfigError(
            f"{lettered[0].place}: the answer is a letter, but no choices were found{left_out}. "
            "Add them, or name their columns with --choice-columns. If the letter itself is the "
            "answer, write it as in \\boxed{C}."
        )


def _refuse_unnamed_choices(open_rows: list[tuple[Row, Question]], spare: dict[int, str]) -> None:
    """Raise if every answer is a place in a left-out list, or one of several left-out cells."""
    suspects = set()
    for row, question in open_rows:
        answer, found = question.answers[0], []
        for column in spare:
            cell = unpacked(row.cells.get(column, ""))
            places = range(len(cell) + 1) if isinstance(cell, list) and len(cell) > 1 else ()
            if answer == cell or answer in map(str, places):
                found.append((column, bool(places)))
        if len(found) != 1:
            return
        suspects.update(found)
    if len(suspects) > 1 or any(is_list for _, is_list in suspects):
        names = ", ".join(repr(spare[column]) for column, _ in sorted(suspects))
        raise ConfigError(
            f"{open_rows[0][0].place}: the answers seem to pick among choices in {names}. Name "
            "all the columns of choices with --choice-columns, or remove them."
        )


def _refuse_spelled_lists(open_rows: list[tuple[Row, Question]]) -> None:
    spelled = [(row, each.answers[0]) for row, each in open_rows if spells_a_list(each.answers[0])]
    if 2 * len(spelled) > len(open_rows):
        row, answer = spelled[0]
        raise ConfigError(
            f"{row.place}: the answer {answer:.60} is a list. If any item is right, name the "
            "column 'answers'. If the whole list is, name its column with --answer-column."
        )
