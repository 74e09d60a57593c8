"""Grades each answer with a function of the user's. Saved configs name this module."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.grading.boxes import final_answer_of
from opencompass_fastvllm.plugin.evaluator import AnswerText
from opencompass_fastvllm.plugin.row_evaluator import Detail, RowEvaluator, columns_of, summary
from opencompass_fastvllm.plugin.scorer.process import Reward, ScorerProcess
from opencompass_fastvllm.plugin.scorer.worker import ScorerInput
from opencompass_fastvllm.results.results_file import GRADING_ERROR, REWARD
from opencompass_fastvllm.settings.values import require

SECONDS = 30


class ScorerEvaluator(RowEvaluator):
    """Gives the accuracy if the function returns only bools, and else the mean reward.

    Args:
        scorer: 'FILE.py:FUNCTION'. docs/judge-and-scorer.md says how it is called.
        timeout: The seconds that it has for one answer.
        short_golds: Give it the final answer of a gold that is a worked solution.
    """

    def __init__(self, scorer: str, timeout: float = SECONDS, short_golds: bool = False) -> None:
        super().__init__()
        self.scorer = require("scorer", scorer, str)
        self.timeout = require("timeout", timeout, Annotated[float, Meta(gt=0)])
        self.short_golds = require("short_golds", short_golds, bool)

    def score(
        self, predictions: Sequence[str], references: Sequence[object] | None, test_set: Any
    ) -> dict[str, Any]:
        dataset = Path(getattr(self, "_out_dir", "")).name
        golds = list(references or [None] * len(predictions))
        with closing(ScorerProcess(self.scorer, self.timeout)) as process:
            rewards = [
                process.score(_input(text, self._gold(gold), row, dataset))
                for text, gold, row in zip(predictions, golds, test_set, strict=True)
            ]
        return summary(_details(rewards))

    def try_out(self, rows: Any, column: str | None, dataset: str) -> None:
        """Raise unless the scorer grades a made-up answer. One odd row must not stop a run."""
        problems = []
        with closing(ScorerProcess(self.scorer, self.timeout)) as process:
            for number, form in ((0, r"\boxed{%s}"), (len(rows) - 1, "%s"), (len(rows) // 2, "%s")):
                gold = self._gold(rows[number][column]) if column else None
                first = gold[0] if isinstance(gold, list) and gold else gold
                answer = form % (1 if first in (None, "") else first,)
                problem = process.score(_input(answer, gold, rows[number], dataset)).problem
                if not problem:
                    return
                problems.append(f"on row {number} with the answer {answer!r:.80}, {problem}")
        raise ConfigError(
            f"its scorer {self.scorer} failed a trial: {problems[0]}. It is called as "
            "function(answer, gold, row) or as verl's compute_score, and must return a bool or a "
            "number for any answer."
        )

    def _gold(self, reference: Any) -> Any:
        if not (self.short_golds and isinstance(reference, str)):
            return reference
        gold = final_answer_of(reference)
        return gold.replace(",", "") if "####" in reference else gold  # GSM8K writes "2,125"


def _input(text: Any, gold: Any, row: Mapping[str, Any], dataset: str) -> ScorerInput:
    answer = str(text) if isinstance(text, str) else text
    output = text.output.text if isinstance(text, AnswerText) else answer
    return ScorerInput(answer, output, gold, columns_of(dict(row)), dataset)


def _details(rewards: Sequence[Reward]) -> list[Detail]:
    values = [reward.value for reward in rewards if reward.value is not None]
    is_numeric = not all(isinstance(value, bool) for value in values)
    lowest = min([0, *values])  # a failure must never raise the mean
    details = []
    for value, problem in rewards:
        counted = lowest if value is None else value
        grade = {REWARD: float(counted)} if is_numeric else {"correct": bool(counted)}
        details.append(grade | {GRADING_ERROR: problem and f"the scorer failed: {problem}"})
    return details
