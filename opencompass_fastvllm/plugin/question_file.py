"""The dataset that reads a user's own file. Saved configs name this module."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from datasets import Dataset
from opencompass.datasets.base import BaseDataset

from opencompass_fastvllm.plugin.asked_rows import OTHER_COLUMNS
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
        *,
        context_column: Sequence[str] = (),
        image_column: Sequence[str] = (),
        group_by: Sequence[str] = (),
        answer_optional: bool = False,
        rows_digest: str = "",
        images_digest: str = "",
    ) -> Any:
        """Read the file. `columns_found` and the digests are records that `-r` compares."""
        given = Columns(question_column, answer_column, choice_columns, answer_optional)
        given = given._replace(context=context_column, images=image_column)
        found = read_questions(Path(path), given)
        found.require_groups(group_by)
        # Rows hold whole messages, since a template would fill in any {braces} in a question.
        samples, others = list(samples_of(found.questions)), found.other_columns()
        for sample, each, other in zip(samples, found.questions, others, strict=True):
            sample |= {ROW: each.fields.to_json(), OTHER_COLUMNS: json.dumps(other)}
        return Dataset.from_list(samples)
