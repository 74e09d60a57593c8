"""Check for anything that would keep a run from its score, before any weights load."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.plugin.config import Work, files_of, is_ours
from opencompass_fastvllm.plugin.preflight import datasets, disk, evaluators, judges, models
from opencompass_fastvllm.plugin.preflight.findings import PreflightFinding, summed_up
from opencompass_fastvllm.storage.run_folder import RunFolder

log = logging.getLogger(__name__)


def check_before_running(
    work: Sequence[Work], run: RunFolder, mode: str = "all", judge_models: Sequence[Any] = ()
) -> None:
    """Raise if the unfinished part of a run cannot reach a score. `mode` is OpenCompass's -m."""
    findings = list(_findings(work, run, mode, judge_models))
    if warnings := [finding for finding in findings if not finding.fatal]:
        log.warning("Preflight warns:\n%s", summed_up(warnings))
    if any(finding.fatal for finding in findings):
        raise ConfigError(
            "Preflight found that this run would not reach a score, so nothing was started.\n"
            f"{summed_up(finding for finding in findings if finding.fatal)}\n"
            "To run anyway, pass --skip-preflight, or give the partitioner "
            "preflight=False."
        )


def _findings(
    work: Sequence[Work], run: RunFolder, mode: str, judge_models: Sequence[Any]
) -> Iterator[PreflightFinding]:
    to_infer, to_score = [], []
    for model, model_datasets, answers_only in work:
        paths = [(dataset, files_of(run, model, dataset)) for dataset in model_datasets]
        if mode in ("all", "infer"):
            to_infer.append(
                Work(model, [dataset for dataset, files in paths if not files.predictions.exists()])
            )
        if mode in ("all", "eval"):
            left = [dataset for dataset, files in paths if not files.results.exists()]
            to_score.append(Work(model, left, answers_only))

    loaded: dict[str, Any] = {}
    tried: dict[str, str] = {}
    for name, dataset in _by_name([*to_infer, *to_score]).items():
        loaded[name], found = datasets.check(name, dataset)
        yield from found
    rows = {name: dataset.test if dataset else () for name, dataset in loaded.items()}
    for model, left, answers_only in to_score:
        for name, dataset in Work(model, left).by_name.items():
            yield from evaluators.check(name, dataset, rows[name], model, answers_only, tried)
    if unscored := _by_name(to_score):
        yield from judges.check(unscored, judge_models)
    for model, left, _ in to_infer:
        if left and is_ours(model):
            yield from models.check(model, left, loaded)
    yield from disk.check(to_infer, rows, run.path)


def _by_name(work: Sequence[Work]) -> dict[str, Any]:
    return {name: dataset for part in work for name, dataset in part.by_name.items()}
