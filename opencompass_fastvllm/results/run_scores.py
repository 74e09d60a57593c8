"""The scores of one model's run."""

from collections.abc import Mapping, Sequence
from typing import Any

from opencompass_fastvllm.results.load_run import load_run
from opencompass_fastvllm.results.samples import DatasetResult
from opencompass_fastvllm.results.scores import Score, scores_of
from opencompass_fastvllm.storage.run_folder import RunFolder


def finished_scores(run: RunFolder, model: str, datasets: Mapping[str, Any]) -> list[Score]:
    return scores_of(load_run(run, model, datasets))


def sheets_of(run: RunFolder, model: str, names: Sequence[str]) -> list[DatasetResult]:
    return [result for result in load_run(run, model) if set(result.datasets) <= set(names)]
