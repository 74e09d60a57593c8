"""The dataset that reads a user's own file. Saved configs name this module."""

from collections.abc import Sequence
from pathlib import Path
from string import ascii_uppercase as LETTERS
from typing import Any

from datasets import Dataset
from opencompass.datasets.base import BaseDataset

from opencompass_fastvllm.tasks.questions import Columns, Question, read_questions

OPEN_ENDING = "Work it out, and put your final answer in \\boxed{}."
CHOICE_ENDING = (
    'Work it out, and end with a line "ANSWER: X", where X is the letter of your choice.'
)


class QuestionFile(BaseDataset):
    @staticmethod
    def load(
        path: str,
        question_column: str | None = None,
        answer_column: str | None = None,
        choice_columns: Sequence[str] = (),
    ) -> Any:
        questions = read_questions(
            Path(path), Columns(question_column, answer_column, choice_columns)
        )
        # Rows hold whole messages, since a template would fill in any {braces} in a question.
        return Dataset.from_list(
            [
                {"messages": [{"role": "user", "content": _prompt(row)}], "answer": row.answer}
                for row in questions
            ]
        )


def _prompt(question: Question) -> str:
    if not question.choices:
        return f"{question.text}\n{OPEN_ENDING}"
    choices = "\n".join(map("{}) {}".format, LETTERS, question.choices))
    return f"{question.text}\n\n{choices}\n\n{CHOICE_ENDING}"
