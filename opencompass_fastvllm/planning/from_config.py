"""What a model's and its datasets' config dicts say about the work, before anything is loaded."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from opencompass_fastvllm.checkpoints import chat_template
from opencompass_fastvllm.core import formats
from opencompass_fastvllm.planning import drafts
from opencompass_fastvllm.planning.workloads import PRESETS, USUAL_CAP, Part, guess
from opencompass_fastvllm.plugin.caps import configured_cap

ROW_RANGE = re.compile(r"\[(\d*):(\d+)\]$")
GENERATES = re.compile(r"(Gen|Chat)Inferencer")


def workload_of(model: Mapping[str, Any], datasets: Sequence[Mapping[str, Any]]) -> list[Part]:
    parts = []
    for dataset in datasets:
        cap = configured_cap(model, dataset).tokens or USUAL_CAP
        part = guess(str(dataset.get("abbr", "dataset")), cap, repeats=dataset.get("n", 1))
        if rows := ROW_RANGE.search(str(dataset.get("reader_cfg", {}).get("test_range"))):
            part = replace(
                part, samples=max(1, min(part.samples, int(rows[2]) - int(rows[1] or 0)))
            )
        if "VLMEvalKit" in str(dataset.get("type")):
            part = replace(PRESETS["images"], name=part.name, samples=part.samples, cap=cap)
        parts.append(part)
    return parts


def allows_drafts(model: Mapping[str, Any], datasets: Sequence[Mapping[str, Any]]) -> bool:
    inferencers = [it.get("infer_cfg", {}).get("inferencer", {}) for it in datasets]
    samplings = (it.get("generation_kwargs") or {} for it in [model, *inferencers])
    return (
        not model.get("lora_path")
        and all(GENERATES.search(str(it["type"])) for it in inferencers if "type" in it)
        and all(map(drafts.allows_sampling, samplings))
        and _thinks_at_length(model)
    )


def _thinks_at_length(model: Mapping[str, Any]) -> bool:
    """The guessed lengths are a reasoning model's. On short outputs, drafts lose time."""
    budget = (model.get("reasoning") or {}).get("budget")
    if isinstance(budget, int) and budget < drafts.LONG_CAP:
        return False
    if not (model.get("chat_template_kwargs") or {}).get("enable_thinking", True):
        return False
    engine = model.get("model_kwargs") or {}
    source = str(engine.get("tokenizer") or model["path"])
    if (model.get("reasoning") or {}).keys() & {"start_marker", "end_marker"}:
        return True
    return formats.named_in(chat_template(source, engine.get("revision"))) is not None
