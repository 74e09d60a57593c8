"""Reading a config: its models, the datasets that each gets, and where their files go."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from opencompass.registry import MODELS, TASKS
from opencompass.utils import dataset_abbr_from_cfg, get_infer_output_path

from opencompass_fastvllm.plugin.eval_task import ReadsAnswers
from opencompass_fastvllm.plugin.model import VLLMFastChat
from opencompass_fastvllm.plugin.registries import is_a


class Work(NamedTuple):
    model: Any
    datasets: list[Any]
    answers_only: bool = False  # whether its scoring task leaves the thinking out

    @property
    def by_name(self) -> dict[str, Any]:
        return {dataset_abbr_from_cfg(dataset): dataset for dataset in self.datasets}


def is_ours(model: Mapping[str, Any]) -> bool:
    return is_a(model, MODELS, VLLMFastChat)


def scores_answers_only(config: Mapping[str, Any]) -> bool:
    task = (config.get("eval") or {}).get("runner", {}).get("task", {})
    return is_a(task, TASKS, ReadsAnswers)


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


def predictions_path(model: Mapping[str, Any], dataset: Mapping[str, Any], run_dir: Path) -> Path:
    return Path(get_infer_output_path(model, dataset, str(run_dir / "predictions")))
