"""The dataset that reads a user's own file. Saved configs name this module."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from datasets import Dataset
from opencompass.datasets.base import BaseDataset

from opencompass_fastvllm.tasks.question_prompts import samples_of
from opencompass_fastvllm.tasks.questions import ROW, Columns, read_questions


class QuestionFile(BaseDataset):
    @staticmethod
    def load(
        path: str,
        question_column: str | None = None,
        answer_column: str | None = None,
        choice_columns: Sequence[str] = (),
        columns_found: Sequence[str] = (),
    ) -> Any:
        """Read the file. `columns_found` is only a record, which `-r` compares with the run's."""
        found = read_questions(Path(path), Columns(question_column, answer_column, choice_columns))
        # Rows hold whole messages, since a template would fill in any {braces} in a question.
        pairs = zip(samples_of(found.questions), found.questions, strict=True)
        return Dataset.from_list([sample | {ROW: each.fields.to_json()} for sample, each in pairs])
