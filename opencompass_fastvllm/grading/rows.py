"""Grades a dataset's answers, and warns of the rows that could not be graded."""

import logging
from collections import defaultdict
from collections.abc import Sequence

from opencompass_fastvllm.errors import some_of
from opencompass_fastvllm.grading.grader import Answer, Grade, grade_answer

log = logging.getLogger(__name__)
ROWS_NAMED = 10


def grade_rows(
    source: str,
    rows: Sequence[str],
    answers: Sequence[Answer | None],
    references: Sequence[object],
    choices: Sequence[str | None],
    strict: bool,
    questions: Sequence[str],
) -> list[Grade]:
    grades = []
    ungraded: dict[str, list[str]] = defaultdict(list)
    columns = zip(rows, answers, references, choices, questions, strict=True)
    for row, answer, reference, letters, question in columns:
        grade = grade_answer(answer or Answer("", False), reference, letters, strict, question)
        grades.append(grade)
        if grade.problem:
            ungraded[grade.problem].append(row)
    for problem, names in ungraded.items():
        log.warning("%s: row %s counts as wrong: %s.", source, some_of(names, ROWS_NAMED), problem)
    return grades
