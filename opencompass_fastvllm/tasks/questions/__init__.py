"""Read a user's own file of questions. docs/questions.md has the rules."""

from opencompass_fastvllm.tasks.questions.arrow_tables import is_dataset, resolved
from opencompass_fastvllm.tasks.questions.columns import Columns
from opencompass_fastvllm.tasks.questions.fields import ROW, Fields
from opencompass_fastvllm.tasks.questions.reading import QuestionSet, read_questions
from opencompass_fastvllm.tasks.questions.rows import Question
from opencompass_fastvllm.tasks.questions.tables import SUFFIXES

__all__ = [
    "ROW",
    "SUFFIXES",
    "Columns",
    "Fields",
    "Question",
    "QuestionSet",
    "is_dataset",
    "read_questions",
    "resolved",
]
