"""The evaluator of the recipes and the built-in benchmarks. Saved configs name this module."""

import json
import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from datasets import concatenate_datasets
from msgspec import UNSET, Meta
from opencompass.openicl.icl_evaluator import BaseEvaluator
from opencompass.registry import ICL_EVALUATORS

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.grading.grader import Answer
from opencompass_fastvllm.grading.rows import grade_rows
from opencompass_fastvllm.plugin.config import files_of
from opencompass_fastvllm.plugin.placement import calling_task
from opencompass_fastvllm.results.outputs import answers_in, past_unseen_thinking
from opencompass_fastvllm.settings.datasets import parts_named
from opencompass_fastvllm.settings.values import require
from opencompass_fastvllm.storage.rows import (
    THINKING,
    Output,
    asked_in,
    outputs_of,
    with_whole_outputs,
)
from opencompass_fastvllm.storage.run_folder import RunFolder

log = logging.getLogger(__name__)
CHOICE_LETTERS = "choice_letters"  # the dataset's column that says which rows are choices
Letters = Annotated[str, Meta(pattern="^[A-Z]+$")]


class AnswerText(str):
    """An answer's text, which carries its whole output through OpenCompass to the evaluator."""

    output: Output

    @classmethod
    def of(cls, text: str, whole: Output) -> "AnswerText":
        answer = cls(text)
        answer.output = whole
        return answer


class FinalAnswerEvaluator(BaseEvaluator):
    """Grades the answer that follows the thinking.

    A reference is one answer, or a list of answers of which any is right. In a choice question,
    a reference of several letters, such as 'AC', needs exactly those letters, in any order.

    Each row is graded as a choice or as an open question, by the first of these that applies:

    1. The dataset has a column `choice_letters`. It holds the row's letters, such as 'ABCD', or
       '' for an open question. This is how one dataset mixes the two.
    2. `choices` is given, and makes every row a choice.
    3. The row's prompt lists options, and its reference is among their letters.

    Any other row is open, and is compared as mathematics or text. If its prompt lists options,
    the letter of the option that equals the reference is right too.

    Args:
        choices: The letters of a multiple-choice dataset, such as 'ABCD'.
        thinking: Whether the chat template opens the thinking, so that an output which never
            closes it is all thinking. It matters for outputs with no record of that.
        strict: Read only boxed answers, and labelled ones such as "Answer: B" for choices.
    """

    def __init__(
        self, choices: str | None = None, thinking: bool | None = None, strict: bool = False
    ) -> None:
        super().__init__()
        self.choices = require("choices", choices, Letters | None)
        self.thinking = require("thinking", thinking, bool | None)
        self.strict = require("strict", strict, bool)

    def evaluate(self, k: Any, n: int, original_dataset: Any, **columns: Any) -> Any:
        """Score as OpenCompass does. Under its own task, a row's outputs arrive as a list."""
        rows = columns["predictions"]
        if rows and all(isinstance(texts, list) for texts in rows):
            per_row = len(rows[0])
            columns["predictions"] = [text for texts in zip(*rows, strict=False) for text in texts]
            for name in columns.keys() & {"references", "origin_prompt"}:
                columns[name] = list(columns[name] or ()) * per_row
            n, original_dataset = n * per_row, concatenate_datasets([original_dataset] * per_row)
            columns["test_set"] = original_dataset
        return super().evaluate(k, n, original_dataset, **columns)

    def score(
        self,
        predictions: Sequence[str],
        references: Sequence[object],
        test_set: Any = None,
        origin_prompt: Sequence[object] | None = None,
    ) -> dict[str, Any]:
        if not all(isinstance(text, str) for text in predictions):
            raise ConfigError(
                "FinalAnswerEvaluator grades texts, and these predictions are dialogues or other "
                "values. Use the dataset's own evaluator."
            )
        source = Path(getattr(self, "_out_dir", "FinalAnswerEvaluator's input")).name
        outputs = [self._output(row, text) for row, text in enumerate(predictions)]
        if all(isinstance(text, AnswerText) for text in predictions):
            pairs = zip(predictions, outputs, strict=True)
            answers: list[Answer | None] = [
                None if out.answer_start is None else Answer(str(text), not out.cut)
                for text, out in pairs
            ]
        else:
            answers = answers_in(outputs, source, self.thinking)
        if self.thinking:
            answers = list(map(past_unseen_thinking, outputs, answers))
        if not any(answers):
            log.warning(
                "%s: none of %d outputs ends its thinking, so none has an answer. Raise the "
                "output limit, or set thinking=False if this model does not think.",
                *(source, len(outputs)),
            )
        rows = [output.row for output in outputs]
        prompts = origin_prompt or [None] * len(rows)
        questions = [asked_in({"origin_prompt": prompt})[0] for prompt in prompts]
        choices = self._choices_of(test_set, len(rows))
        grades = grade_rows(source, rows, answers, references, choices, self.strict, questions)
        return {
            "accuracy": 100 * sum(grade.correct for grade in grades) / len(grades),
            "details": [
                {"pred": answer, "answer": reference, "correct": correct, "unboxed": unboxed}
                for answer, reference, correct, unboxed, *_ in grades
            ],
        }

    def _choices_of(self, test_set: Any, rows: int) -> list[str | None]:
        if isinstance(test_set, list):  # CascadeEvaluator passes its rows one by one
            column = [(row or {}).get(CHOICE_LETTERS, self.choices) for row in test_set]
        elif CHOICE_LETTERS in getattr(test_set, "column_names", ()):
            column = test_set[CHOICE_LETTERS]
        else:
            column = [self.choices] * rows
        return [require(CHOICE_LETTERS, letters or None, Letters | None) for letters in column]

    def _output(self, row: int, text: str) -> Output:
        if isinstance(text, AnswerText):
            return text.output
        saved = self._saved
        # Where the thinking is saved under its own key, a postprocessor was given only the answer.
        unknown = Output(str(row), text, 0 if saved.are_answers else UNSET)
        return saved.by_text.get(text.strip(), unknown)

    @cached_property
    def _saved(self) -> "SavedOutputs":
        """Read the outputs from disk, since OpenCompass's own task passes only their texts."""
        task = calling_task()
        if not hasattr(task, "dataset_cfg"):
            return SavedOutputs({}, False)
        files = files_of(RunFolder(Path(task.work_dir)), task.model_cfg, task.dataset_cfg)
        parts = (json.loads(file.read_bytes()) for file in files.prediction_parts())
        rows = [named for part in parts for named in part.items()]
        by_text = {}
        for name, row in rows:
            wholes = outputs_of(name, with_whole_outputs(row))
            for saved, whole in zip(outputs_of(name, row), wholes, strict=True):
                by_text[saved.text.strip()] = by_text[whole.text.strip()] = whole
                if whole.answer_start:  # as a postprocessor that strips the thinking leaves it
                    by_text.setdefault(whole.text[whole.answer_start :].strip(), whole)
        return SavedOutputs(by_text, any(THINKING in row for _, row in rows))


class SavedOutputs(NamedTuple):
    by_text: dict[str, Output]
    are_answers: bool


def our_evaluators(eval_cfg: Mapping[str, Any]) -> list[Any]:
    """Return the config of each `FinalAnswerEvaluator` in an `eval_cfg`."""
    parts = (part for key in ("evaluator", "rule_evaluator") for part in parts_named(eval_cfg, key))
    return [part for part in parts if FinalAnswerEvaluator.__name__ in str(part.get("type"))]


ICL_EVALUATORS.register_module(module=FinalAnswerEvaluator)
