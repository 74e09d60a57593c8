"""Derives the workload and the engine arguments from a config's model and datasets."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from opencompass_fastvllm.planning.workloads import PRESETS, USUAL_OUTPUT_LIMIT, Part, guess
from opencompass_fastvllm.settings.datasets import inferencer_of
from opencompass_fastvllm.settings.model import ModelSettings

ROW_RANGE = re.compile(r"\[ *(\d*) *: *(\d+) *\]$")
SCORES_PROMPTS = re.compile(r"(LL|PPL|PPLOnly)Inferencer")


def workload_of(model: ModelSettings, datasets: Sequence[Mapping[str, Any]]) -> list[Part]:
    parts, repeats = [], Counter[str]()
    for dataset in datasets:
        repeats[_questions_of(dataset)] += dataset.get("n", 1)
    for dataset in datasets:
        output_limit = model.output_limit_for(dataset).tokens or USUAL_OUTPUT_LIMIT
        if SCORES_PROMPTS.search(str(inferencer_of(dataset).get("type"))):
            output_limit = 1
        part = guess(str(dataset.get("abbr", "dataset")), output_limit, repeats=dataset.get("n", 1))
        if rows := ROW_RANGE.search(str(dataset.get("reader_cfg", {}).get("test_range"))):
            part = replace(
                part, samples=max(1, min(part.samples, int(rows[2]) - int(rows[1] or 0)))
            )
        if "VLMEvalKit" in str(dataset.get("type")):
            part = replace(
                PRESETS["images"], name=part.name, samples=part.samples, output_limit=output_limit
            )
        parts.append(replace(part, repeats=repeats[_questions_of(dataset)]))
    return parts


def _questions_of(dataset: Mapping[str, Any]) -> str:
    """Return a key that copies of one dataset share. A config without a source has no copies."""
    source = {key: dataset[key] for key in dataset.keys() - {"abbr", "eval_cfg", "k", "n"}}
    return str(sorted(source.items())) if "path" in source else str(id(dataset))


def engine_of(model: ModelSettings) -> dict[str, Any]:
    """Return the model's model_kwargs, with enable_lora if it has an adapter."""
    return ({"enable_lora": True} if model.lora_path else {}) | model.engine
