"""Writes the records of a finished dataset: its origin, and its entry in report.json."""

import json
import logging
from typing import Any

from opencompass_fastvllm.checkpoints.fingerprint import content_digest
from opencompass_fastvllm.pool.source import Source
from opencompass_fastvllm.progress.tally import Tally
from opencompass_fastvllm.settings import identity
from opencompass_fastvllm.storage.journal import read_outcomes
from opencompass_fastvllm.storage.origins import OUTDATED, Origin, read_origin, write_origin
from opencompass_fastvllm.storage.report import DamagedReport, TaskEntry, read_report, update_report
from opencompass_fastvllm.storage.run_folder import Placement, RunFolder
from opencompass_fastvllm.traces.outcome import Outcome

log = logging.getLogger(__name__)


def record(origin: Origin, placement: Placement, generated: bool) -> None:
    """Save the origin of new predictions, and note in it any results that they outdate."""
    assert placement.run is not None
    results = placement.run.files(placement.model_abbr, placement.name).results
    if results.exists():
        before = read_origin(placement.predictions) or origin
        origin.scoring, origin.outdated_results = before.scoring, before.outdated_results
        if generated or (before.files and _inputs(before) != _inputs(origin)):
            origin.outdated_results = content_digest([results])
            log.warning("%s was %s. Move it away, or its old score is shown.", results, OUTDATED)
    write_origin(placement.predictions, origin)


def complete_report(run: RunFolder, model: str, dataset: str) -> None:
    """Count a dataset from its journal, if its task was killed before it could report the end."""
    settings, outcomes = read_outcomes(run.journals(model), dataset)
    if not outcomes:
        return
    tally = Tally(Source(dataset), settings=settings, state="complete")
    counted = [(key.row, outcome) for key, outcome in outcomes.items()]
    # A row that got no answer is not journalled, since each resume tries it again.
    for number, row in json.loads(run.files(model, dataset).predictions.read_bytes()).items():
        if problem := row.get("problem"):
            counted.append((number, Outcome("", row["finish_reason"], problem=problem)))
    for number, outcome in counted:
        tally.add(number, outcome)
    tally.total = tally.resumed = len(counted)
    try:
        report = read_report(run.report(model))
        task_id, task = [*report.tasks.items()][-1]
        if begun := report.datasets.get(dataset):
            tally.prompts, tally.settings = begun.prompts, begun.settings or settings
    except DamagedReport:  # or not written yet
        task_id, task = "resumed", TaskEntry(["", *run.invocations()][-1], 0, 0, None, {}, [], [])
    update_report(run.journals(model), model, task_id, task, {dataset: tally.entry()})


def _inputs(origin: Origin) -> tuple[dict[str, Any], ...]:
    return origin.files, identity.comparable(origin.model), origin.dataset
