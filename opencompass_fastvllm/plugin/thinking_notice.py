"""Warn once when plain `opencompass` is about to grade a model's thinking."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

from opencompass_fastvllm.plugin.evaluator import our_evaluators
from opencompass_fastvllm.storage.run_folder import RunFolder
from opencompass_fastvllm.storage.saved_config import KEEP_THINKING_KEY, saved_config
from opencompass_fastvllm.traces.outcome import Outcome

log = logging.getLogger(__name__)
FIX = (
    "eval = dict(partitioner=dict(type='NaivePartitioner'), "
    "runner=dict(type='LocalRunner', task=dict(type='opencompass_fastvllm.AnswerEvalTask')))"
)


def on_thinking(
    run: RunFolder, invocation: str, model: Any, dataset: Any
) -> Callable[[Outcome], None]:
    """Return the function to call with each output that has thinking."""
    eval_cfg = dataset.get("eval_cfg") or {}
    postprocessors = str([model.get("pred_postprocessor"), eval_cfg.get("pred_postprocessor")])
    strips = "non_reasoning" in postprocessors.replace("-", "_")
    reads_records = our_evaluators(eval_cfg) and not any(
        config.get("pred_postprocessor") for config in (model, eval_cfg)
    )

    def check(outcome: Outcome) -> None:
        # OpenCompass's own postprocessor lets unfinished thinking through.
        if not (reads_records or (strips and outcome.answer_start is not None)):
            _warn(run, invocation)

    return check


@cache
def _warn(run: RunFolder, invocation: str) -> None:
    config = saved_config(run, invocation)
    task = str((config.get("eval") or {}).get("runner", {}).get("task", {}).get("type"))
    if not (config.get(KEEP_THINKING_KEY) or task.rpartition(".")[2].startswith("Answer")):
        log.warning(
            "This model thinks, and OpenCompass will give its thinking to the evaluators, which "
            "can spoil the score. Use `fastvllm run`, or add this line to the config:\n%s",
            FIX,
        )
