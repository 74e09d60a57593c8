"""Notes what makes a predictions file as its dataset begins, and saves that with the file."""

import logging

from opencompass_fastvllm.checkpoints.fingerprint import content_digest
from opencompass_fastvllm.settings import identity
from opencompass_fastvllm.storage.origins import OUTDATED, Origin, read_origin, write_origin
from opencompass_fastvllm.storage.run_folder import Placement

log = logging.getLogger(__name__)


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
