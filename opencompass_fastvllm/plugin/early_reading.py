"""Lets a run try its dataset's own grading rules on an output, before the dataset is scored."""

from collections.abc import Mapping
from typing import Any

from opencompass_fastvllm.grading.grader import Answer, grade_answer
from opencompass_fastvllm.inference.warnings import CanRead
from opencompass_fastvllm.plugin.evaluator import CHOICE_LETTERS


def reader_for(model: Mapping[str, Any], dataset: Mapping[str, Any], rows: Any) -> CanRead | None:
    """Return None unless `FinalAnswerEvaluator` alone grades the answers, as they are generated."""
    scoring = dataset.get("eval_cfg") or {}
    evaluator = scoring.get("evaluator") or {}
    gold = (dataset.get("reader_cfg") or {}).get("output_column")
    is_rewritten = any(part.get("pred_postprocessor") for part in (model, scoring, evaluator))
    if "FinalAnswerEvaluator" not in str(evaluator.get("type")) or is_rewritten or not gold:
        return None

    def can_read(index: int, answer: Answer) -> bool:
        row = rows[index]
        choices = row.get(CHOICE_LETTERS, evaluator.get("choices")) or None
        grade = grade_answer(answer, row[gold], choices, evaluator.get("strict", False))
        return grade.answer is not None or bool(grade.problem)

    return can_read
