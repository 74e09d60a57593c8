"""Rules first, and a judge for what they reject. Saved configs name this module."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from datasets import Dataset
from opencompass.evaluator import CascadeEvaluator
from opencompass.openicl.icl_evaluator import BaseEvaluator

from opencompass_fastvllm.digests import digest_json
from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.plugin.evaluator import FinalAnswerEvaluator, our_evaluators
from opencompass_fastvllm.plugin.judge.local import LocalJudge
from opencompass_fastvllm.plugin.judge.prompts import JudgePrompt, Messages
from opencompass_fastvllm.plugin.judge.replies import Case, Judge
from opencompass_fastvllm.plugin.judge.server import ServedJudge
from opencompass_fastvllm.plugin.row_evaluator import Detail, RowEvaluator, columns_of, summary
from opencompass_fastvllm.results.results_file import GRADING_ERROR, VERDICT
from opencompass_fastvllm.settings import identity
from opencompass_fastvllm.storage.run_folder import VERDICTS
from opencompass_fastvllm.storage.verdicts import Verdict, VerdictFile

log = logging.getLogger(__name__)


class RulesThenJudgeEvaluator(RowEvaluator):
    """OpenCompass's cascade, with verdicts that are saved as they come.

    Args:
        rule_evaluator: The config of a `FinalAnswerEvaluator`.
        judge_cfg: The config of a `VLLMFastChat`. For an API, it has only the model's name as
            `path`, the URL as `openai_api_base`, and perhaps `max_workers`.
        judge_prompt: A template in place of OpenCompass's grader prompt.
    """

    def __init__(
        self,
        rule_evaluator: Mapping[str, Any],
        judge_cfg: Mapping[str, Any],
        judge_prompt: str | None = None,
    ) -> None:
        super().__init__()
        if not our_evaluators({"evaluator": rule_evaluator}):
            raise ConfigError("The judge's rule_evaluator must be a FinalAnswerEvaluator.")
        options = {key: value for key, value in rule_evaluator.items() if key != "type"}
        self.rules = FinalAnswerEvaluator(**options)
        self.judge_cfg, self.prompt = judge_cfg, JudgePrompt(judge_prompt)

    def score(
        self,
        predictions: Sequence[str],
        references: Sequence[object],
        test_set: Any,
        origin_prompt: Sequence[object],
    ) -> dict[str, Any]:
        references = list(references)
        self.rules._out_dir = self._out_dir
        by_rule = self.rules.score(predictions, references, test_set, origin_prompt)["details"]

        def verdicts_on(rows: Sequence[int]) -> list[Verdict]:
            asked = {
                row: self.prompt.messages(
                    origin_prompt[row], references[row], predictions[row], columns_of(test_set[row])
                )
                for row in rows
                if predictions[row].strip()  # unfinished thinking has no answer to judge
            }
            found = self._verdicts(asked)
            return [found.get(row, Verdict(False)) for row in rows]

        # The cascade is given row numbers. It would show the rules no prompt, and it fails on a
        # dataset that has a column `reference`.
        rows = list(range(len(predictions)))
        cascade = CascadeEvaluator(
            llm_evaluator={"type": _JudgeStage, "verdicts_on": verdicts_on},
            rule_evaluator={"type": BaseEvaluator},
            sample_score_fn=lambda row, *_: dict(by_rule[row]),
            parallel=False,
        )
        cascade._out_dir, cascade.logger = self._out_dir, _QUIET
        found = cascade.score(rows, rows, Dataset.from_dict({"row": rows}))["details"]
        return summary(list(map(_detail, by_rule, found)))

    def _verdicts(self, asked: Mapping[int, Messages]) -> dict[int, Verdict]:
        """Return each row's verdict. Repeats with the same answer share one."""
        results = Path(f"{self._out_dir}.json")
        saved, known_as = (
            VerdictFile(results.with_suffix(VERDICTS)),
            identity.of_judge(self.judge_cfg),
        )
        keys = {row: digest_json([known_as, messages]) for row, messages in asked.items()}
        cases = {
            key: Case(asked[row], saved.failures[key])
            for row, key in keys.items()
            if not saved.has(key)
        }
        log.info(
            "%s: the rules reject %d answers. Verdicts to ask for: %d. Already saved: %d.",
            *(results.stem, len(asked), len(cases), len(set(keys.values())) - len(cases)),
        )
        if cases:
            config = self.judge_cfg
            judge: Judge = ServedJudge(config) if is_served(config) else LocalJudge(config, results)
            judge.ask(cases, saved.add)
        return {row: saved.latest[key] for row, key in keys.items()}


def is_served(judge: Mapping[str, Any]) -> bool:
    """Tell whether a `judge_cfg` is for our own client. Those of OpenCompass's have a type."""
    return "openai_api_base" in judge and "type" not in judge


_QUIET = logging.getLogger(f"{__name__}.cascade")
_QUIET.setLevel(logging.WARNING)


class _JudgeStage(BaseEvaluator):
    """The cascade's `llm_evaluator`, which it calls with the rows that the rules rejected."""

    def __init__(self, verdicts_on: Any) -> None:
        super().__init__()
        self._verdicts_on = verdicts_on

    def score(self, predictions: Sequence[int], **_: Any) -> dict[str, Any]:
        verdicts = self._verdicts_on(predictions)
        return {"details": [{"correct": bool(each.correct), VERDICT: each} for each in verdicts]}


def _detail(by_rule: Detail, cascaded: Detail) -> Detail:
    verdict = cascaded.get("llm_evaluation", {}).get(VERDICT, Verdict(None))
    return by_rule | {
        "correct": cascaded.get("cascade_correct", by_rule["correct"]),
        "unboxed": False,  # stricter rules would only leave these answers to the judge
        VERDICT: verdict.reply or None,
        GRADING_ERROR: verdict.error or None,
    }
