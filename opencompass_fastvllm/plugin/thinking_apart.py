"""Keeps the thinking out of `prediction` wherever our own scoring task is not in charge.

OpenCompass's scoring task never imports this package, so the rows themselves must be safe to score.
"""

from collections.abc import Mapping
from typing import Any

from opencompass_fastvllm.plugin import own_stripping, watchdog
from opencompass_fastvllm.plugin.answer_rows import blank_for
from opencompass_fastvllm.plugin.config import ScoresAnswers, scores_answers_only
from opencompass_fastvllm.plugin.placement import Situation, calling_task
from opencompass_fastvllm.storage.rows import outputs_of, with_thinking_apart
from opencompass_fastvllm.storage.saved_config import (
    KEEP_THINKING_KEY,
    SCORED_LATER_KEY,
    saved_config,
)
from opencompass_fastvllm.traces.formats import Format
from opencompass_fastvllm.traces.guessing import guess_format

Rows = Mapping[str, dict[str, Any]]


def is_thinking_at_risk(rows: Rows, situation: Situation) -> bool:
    """Tell whether these rows have thinking that a scoring task would grade without being asked."""
    outputs = (output for row in rows.values() for output in outputs_of("", row))
    if not any(output.text and output.answer_start != 0 for output in outputs):
        return False
    if isinstance(calling_task(), ScoresAnswers):  # this is its judge
        return False
    config = _config_of(situation)
    is_ours_to_score = scores_answers_only(config) and not config.get(SCORED_LATER_KEY)
    return not (config.get(KEEP_THINKING_KEY) or is_ours_to_score)


def is_scored_by_opencompass(situation: Situation) -> bool:
    config = _config_of(situation)
    return not (config.get(KEEP_THINKING_KEY) or scores_answers_only(config))


def _config_of(situation: Situation) -> dict[str, Any]:
    run = situation.placement.run
    return saved_config(run, watchdog.own_invocation(run)) if run else {}


def keep_thinking_apart(rows: Rows, situation: Situation, models_format: Format) -> Rows:
    model, dataset = situation.configs or ({}, {})
    eval_cfg = dataset.get("eval_cfg") or {}
    texts = [output.text for row in rows.values() for output in outputs_of("", row)]
    fmt = models_format if any(models_format.end in text for text in texts) else guess_format(texts)
    needs_marker = own_stripping.needs_empty_thinking(model, eval_cfg, fmt)

    def put_before(answer: str) -> str:
        marker = own_stripping.empty_thinking(fmt) if needs_marker(answer) else ""
        return marker + ("" if answer else blank_for(eval_cfg))

    return {name: with_thinking_apart(row, put_before) for name, row in rows.items()}
