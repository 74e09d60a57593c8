"""Reads a config: its models, the datasets that each gets, and where their files go."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from opencompass.registry import MODELS, TASKS
from opencompass.utils import build_model_from_cfg, dataset_abbr_from_cfg, model_abbr_from_cfg
from opencompass.utils.datasets_info import DATASETS_MAPPING

from opencompass_fastvllm.inference.chat_model import ChatModel
from opencompass_fastvllm.settings.values import plain
from opencompass_fastvllm.storage.run_folder import DatasetFiles, RunFolder

# OpenCompass knows these short names only once their modules are loaded.
REGISTERED_BY_IMPORT = ("AnswerEvalTask", "VLLMFastChat")


class Hooked:
    """Marks the models that our patches act on."""

    chat_model: ChatModel


class ScoresAnswers:
    """Marks the scoring tasks that leave the thinking out."""


class Work(NamedTuple):
    """The configs of one model and of its datasets."""

    model: Any
    datasets: list[Any]
    answers_only: bool = False  # whether its scoring task leaves the thinking out

    @property
    def by_name(self) -> dict[str, Any]:
        return {dataset_abbr_from_cfg(dataset): dataset for dataset in self.datasets}


def is_a(config: Mapping[str, Any], registry: Any, kinds: type | tuple[type, ...]) -> bool:
    named = config.get("type")
    if named in REGISTERED_BY_IMPORT:
        named = f"opencompass_fastvllm.{named}"
    found = registry.get(named) if isinstance(named, str) else named
    return isinstance(found, type) and issubclass(found, kinds)


def is_ours(model: Mapping[str, Any]) -> bool:
    return is_a(model, MODELS, Hooked)


def scores_answers_only(config: Mapping[str, Any]) -> bool:
    task = (config.get("eval") or {}).get("runner", {}).get("task", {})
    return is_a(task, TASKS, ScoresAnswers)


def all_work(config: Mapping[str, Any]) -> list[Work]:
    combinations = config.get("model_dataset_combinations") or [config]
    answers_only = scores_answers_only(config)
    return [
        Work(model, list(combination["datasets"]), answers_only)
        for combination in combinations
        for model in combination["models"]
    ]


def our_work(config: Mapping[str, Any]) -> list[Work]:
    return [work for work in all_work(config) if is_ours(work.model)]


def files_of(run: RunFolder, model: Mapping[str, Any], dataset: Mapping[str, Any]) -> DatasetFiles:
    return run.files(model_abbr_from_cfg(model), dataset_abbr_from_cfg(dataset))


def data_file(dataset: Mapping[str, Any]) -> Path | None:
    path = dataset.get("path")
    if not isinstance(path, str):
        return None
    local = DATASETS_MAPPING.get(path, {}).get("local") or path
    home = Path(os.environ.get("COMPASS_DATA_CACHE", ""), local)
    names = (dataset.get(key) for key in ("file_name", "name"))
    files = [home, *(home / name for name in names if isinstance(name, str))]
    return next((file for file in files if file.is_file()), None)


def build_unsized(model: Any) -> Any:
    """Build the model without choosing its tensor parallel size. No engine starts yet."""
    trial = plain(model)
    if (trial.get("model_kwargs") or {}).get("tensor_parallel_size") == "auto":
        del trial["model_kwargs"]["tensor_parallel_size"]
    return build_model_from_cfg(trial)
