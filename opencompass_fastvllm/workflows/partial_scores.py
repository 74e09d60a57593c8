"""Scores the whole repeats of datasets that have no results yet. The run is only read."""

import copy
import json
import logging
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmengine.config import Config
from msgspec import UNSET
from opencompass.tasks import OpenICLEvalTask
from opencompass.utils import dataset_abbr_from_cfg, get_logger

from opencompass_fastvllm.digests import digest_json, digest_prompts
from opencompass_fastvllm.files import write_json
from opencompass_fastvllm.plugin.config import files_of
from opencompass_fastvllm.plugin.eval_task import AnswerEvalTask
from opencompass_fastvllm.plugin.predictions import Prediction, with_endings
from opencompass_fastvllm.results.results import with_results
from opencompass_fastvllm.results.scores import Marks
from opencompass_fastvllm.settings.datasets import judges_of
from opencompass_fastvllm.settings.identity import of_scoring
from opencompass_fastvllm.storage.journal import saved_outcomes
from opencompass_fastvllm.storage.origins import scoring_family
from opencompass_fastvllm.storage.report import Report
from opencompass_fastvllm.storage.run_folder import RunFolder
from opencompass_fastvllm.traces.outcome import Outcome

log = logging.getLogger(__name__)
Row = dict[str, Any]


def with_whole_repeats(
    marks: Marks, run: RunFolder, report: Report, model: Any, dataset: Any, keep_thinking: bool
) -> Marks:
    if judges_of(dataset):
        return marks  # a report spends no GPU time, and no money
    get_logger().setLevel(logging.WARNING)
    try:
        rows = _whole_repeats(run, report, model, dataset)
        return _scored(marks, model, dataset, rows, keep_thinking) if rows else marks
    except Exception as error:
        log.warning("%s cannot be scored yet: %s: %s", marks.name, type(error).__name__, error)
        return marks


def _whole_repeats(run: RunFolder, report: Report, model: Any, dataset: Any) -> list[list[Row]]:
    name, repeats = dataset_abbr_from_cfg(dataset), dataset.get("n", 1)
    entry, predictions = report.datasets.get(name), files_of(run, model, dataset).predictions
    if predictions.exists():
        rows = list(json.loads(predictions.read_bytes()).values())
        size = len(rows) // repeats
        return [rows[start : start + size] for start in range(0, len(rows), size)]
    if not (entry and entry.prompts):
        return []
    settings = {key: value for key, value in entry.settings.items() if key != "cap_set_by"}
    saved = saved_outcomes(run.journals(report.model), name, digest_json(settings))
    size, whole = entry.samples // repeats, []
    for start in range(0, size * repeats, size):
        records = [saved[row] for row in map(str, range(start, start + size)) if row in saved]
        # The journal may also hold answers to an earlier run's prompts.
        if len(records) == size and digest_prompts(it for it, _ in records) == entry.prompts:
            whole.append([_row(outcome) for _, outcome in records])
    return whole


def _row(outcome: Outcome) -> Row:
    row = with_endings({"": {"origin_prompt": "", "prediction": Prediction(outcome)}})[""]
    return {key: value for key, value in row.items() if value is not UNSET}


def _scored(
    marks: Marks, model: Any, dataset: Any, repeats: list[list[Row]], keep_thinking: bool
) -> Marks:
    marks = replace(marks, scoring=scoring_family(of_scoring(model, dataset)))
    rows = [row for repeat in repeats for row in repeat]
    dataset = copy.deepcopy(dataset)
    dataset.update({key: it for key, it in (("n", len(repeats)), ("k", 1)) if key in dataset})
    with tempfile.TemporaryDirectory() as scratch:
        files = files_of(RunFolder(Path(scratch)), model, dataset)
        write_json(files.predictions, dict(enumerate(rows)))
        task = {"models": [model], "datasets": [[dataset]], "work_dir": scratch}
        details = {"eval": {"runner": {"task": {"dump_details": True}}}}
        (OpenICLEvalTask if keep_thinking else AnswerEvalTask)(Config(task | details)).run()
        results = json.loads(files.results.read_bytes())
    if len(repeats) < marks.planned_repeats:
        endings = [row.get("ending", row["finish_reason"]) for row in rows]
        marks = replace(marks, cut=endings.count("length"), looping=endings.count("loop"))
    return with_results(marks, results, len(rows), len(repeats))
