"""Warns once that plain `opencompass` is about to score thinking."""

import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from opencompass_fastvllm.core.outcome import Outcome
from opencompass_fastvllm.plugin.evaluator import our_evaluators
from opencompass_fastvllm.reporting.saved_config import saved_config

log = logging.getLogger(__name__)
KEEP_THINKING_KEY = "fastvllm_keep_thinking"
CURE = (
    "eval = dict(partitioner=dict(type='NaivePartitioner'), "
    "runner=dict(type='LocalRunner', task=dict(type='opencompass_fastvllm.AnswerEvalTask')))"
)


def on_thinking(
    run_dir: Path, invocation: str, model: Any, dataset: Any
) -> Callable[[Outcome], None]:
    eval_cfg = dataset.get("eval_cfg") or {}
    postprocessors = str([model.get("pred_postprocessor"), eval_cfg.get("pred_postprocessor")])
    strips = "non_reasoning" in postprocessors.replace("-", "_")
    reads_records = our_evaluators(eval_cfg) and not any(
        config.get("pred_postprocessor") for config in (model, eval_cfg)
    )

    def see(outcome: Outcome) -> None:
        # OpenCompass's own postprocessor lets unfinished thinking through.
        if not (reads_records or (strips and outcome.answer_start is not None)):
            _warn(run_dir, invocation)

    return see


@cache
def _warn(run_dir: Path, invocation: str) -> None:
    config = saved_config(run_dir, invocation)
    task = str((config.get("eval") or {}).get("runner", {}).get("task", {}).get("type"))
    if not (config.get(KEEP_THINKING_KEY) or task.rpartition(".")[2].startswith("Answer")):
        log.warning(
            "This model thinks, and OpenCompass will give its thinking to the evaluators, which "
            "can spoil the score. Use `fastvllm run`, or add this line to the config:\n%s",
            CURE,
        )
