"""What the judge's and the scorer's evaluators share."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from opencompass.openicl.icl_evaluator import BaseEvaluator

from opencompass_fastvllm.plugin.evaluator import CHOICE_LETTERS
from opencompass_fastvllm.results.results_file import REWARD
from opencompass_fastvllm.tasks.questions import ROW, Fields

Detail = dict[str, Any]
ADDED_BY_OPENCOMPASS = ("idx", "subdivision")


class RowEvaluator(BaseEvaluator):
    """An evaluator that grades all repeats in one pass, where OpenCompass takes one at a time.

    Its `score` returns `summary(details)`. Every detail has the same keys, since OpenCompass
    gathers each key's values into a list for the question.
    """

    def evaluate(self, k: Any, n: int, original_dataset: Any, **columns: Any) -> Any:
        details = self.score(**columns)["details"]
        return _AlreadyGraded().evaluate(k, n, original_dataset, details=details)


class _AlreadyGraded(BaseEvaluator):
    def score(self, details: Sequence[Detail]) -> dict[str, Any]:
        return summary(details)


def summary(details: Sequence[Detail]) -> dict[str, Any]:
    """Return the mean reward, or else the accuracy, with the details."""
    if REWARD in details[0]:
        return {REWARD: fmean(detail[REWARD] for detail in details), "details": details}
    return {"accuracy": 100 * fmean(detail["correct"] for detail in details), "details": details}


def columns_of(row: dict[str, Any]) -> Fields:
    """Return a row with the columns of the user's file, or else with those of its dataset."""
    if CHOICE_LETTERS in row and isinstance(row.get(ROW), str):
        return Fields.from_json(row[ROW])
    return Fields({name: row[name] for name in row if name not in ADDED_BY_OPENCOMPASS})
