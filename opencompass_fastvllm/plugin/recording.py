"""Notes what makes a predictions file as its dataset begins, and saves that with the file."""

import logging
from typing import Any

from opencompass_fastvllm.checkpoints import content_digest
from opencompass_fastvllm.origins import OUTDATED, Origin, read_origin, results_of, write_origin
from opencompass_fastvllm.plugin import origin_settings as settings
from opencompass_fastvllm.plugin.placement import Placement

log = logging.getLogger(__name__)


def origin_for(placement: Placement, task: Any, files: settings.Settings) -> Origin | None:
    if task is None or placement.run_dir is None or placement.is_judge:
        return None
    model, dataset = task.model_cfg, task.dataset_cfg
    return Origin(
        paths=settings.paths(model),
        files=files,
        model=settings.model_settings(model, dataset, placement.dataset),
        dataset=settings.dataset_settings(dataset),
        scoring=settings.scoring_settings(model, dataset),
        answers_recorded=True,
    )


def record(origin: Origin, placement: Placement, generated: bool) -> None:
    assert placement.run_dir is not None
    results = results_of(placement.predictions, placement.run_dir)
    if results.exists():
        before = read_origin(placement.predictions) or origin
        origin.scoring, origin.outdated_results = before.scoring, before.outdated_results
        if generated or (before.files and _inputs(before) != _inputs(origin)):
            origin.outdated_results = content_digest([results])
            log.warning("%s was %s. Move it away, or its old score is shown.", results, OUTDATED)
    write_origin(placement.predictions, origin)


def _inputs(origin: Origin) -> tuple[settings.Settings, ...]:
    return origin.files, origin.model, origin.dataset
