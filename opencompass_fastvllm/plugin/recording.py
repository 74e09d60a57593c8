"""Notes what makes a predictions file as its dataset begins, and saves that with the file."""

import logging
from typing import Any

from opencompass_fastvllm.checkpoints.fingerprint import content_digest
from opencompass_fastvllm.plugin.config import data_file
from opencompass_fastvllm.settings import identity
from opencompass_fastvllm.settings.model import ModelSettings
from opencompass_fastvllm.storage.origins import OUTDATED, Origin, read_origin, write_origin
from opencompass_fastvllm.storage.run_folder import Placement

log = logging.getLogger(__name__)


def origin_for(name: str, model: Any, dataset: Any, files: identity.Settings) -> Origin:
    settings = ModelSettings.parse(model)
    return Origin(
        paths=settings.paths,
        files=files,
        model=identity.of_model(settings, dataset, name),
        dataset=identity.of_dataset(dataset, data_file(dataset)),
        scoring=identity.of_scoring(model, dataset),
        answers_recorded=True,
    )


def record(origin: Origin, placement: Placement, generated: bool) -> None:
    assert placement.run is not None
    results = placement.run.files(placement.model_abbr, placement.name).results
    if results.exists():
        before = read_origin(placement.predictions) or origin
        origin.scoring, origin.outdated_results = before.scoring, before.outdated_results
        if generated or (before.files and _inputs(before) != _inputs(origin)):
            origin.outdated_results = content_digest([results])
            log.warning("%s was %s. Move it away, or its old score is shown.", results, OUTDATED)
    write_origin(placement.predictions, origin)


def _inputs(origin: Origin) -> tuple[identity.Settings, ...]:
    return origin.files, identity.comparable(origin.model), origin.dataset
