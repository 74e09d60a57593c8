"""The samples of each dataset that a report names, finished or not."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from opencompass_fastvllm.digests import digest_json
from opencompass_fastvllm.errors import StorageError
from opencompass_fastvllm.results.outputs import answers_in
from opencompass_fastvllm.results.run_scores import parts_by_dataset
from opencompass_fastvllm.results.samples import DatasetResult, ScoredSample, sheets_of
from opencompass_fastvllm.storage.journal import saved_outcomes
from opencompass_fastvllm.storage.report import DatasetEntry, Report
from opencompass_fastvllm.storage.rows import Output
from opencompass_fastvllm.storage.run_folder import RunFolder

log = logging.getLogger(__name__)


class ReportedSheet(NamedTuple):
    sheet: DatasetResult
    entries: Sequence[DatasetEntry]  # of all its repeats and shards
    whole: bool  # if not, it holds those that finished first, which must never be averaged


def reported_sheets(run: RunFolder, report: Report) -> list[ReportedSheet]:
    entries = parts_by_dataset(run, report.model, report.datasets)
    found = []
    # Only the report knows all that repeats must share, such as the weights and the stop strings.
    alike: dict[str, list[str]] = defaultdict(list)
    for name, parts in entries.items():
        complete = all(part.state == "complete" for part in parts)
        files = run.files(report.model, name)
        # Only a score shows that no shard is still to begin.
        if complete and files.prediction_parts() and any(map(Path.exists, files)):
            alike[_settings_id(parts[0], "seed")].append(name)
        elif samples := list(_from_journal(run, report.model, name, parts[0])):
            found.append(ReportedSheet(DatasetResult(name, samples, None), parts, whole=False))
    for names in alike.values():
        try:
            sheets = sheets_of(run, report.model, names)
        except StorageError as error:
            log.warning("The samples of %s are left out: %s", ", ".join(names), error)
            continue
        for sheet in sheets:
            datasets = dict.fromkeys(sample.dataset for sample in sheet.samples)
            parts = [part for name in datasets for part in entries[name]]
            found.append(ReportedSheet(sheet, parts, whole=True))
    return sorted(found, key=lambda it: (not it.whole, it.sheet.name))


def _settings_id(entry: DatasetEntry, *without: str) -> str:
    left_out = ("cap_set_by", *without)
    return digest_json({key: it for key, it in entry.settings.items() if key not in left_out})


def _from_journal(
    run: RunFolder, model: str, name: str, entry: DatasetEntry
) -> Iterator[ScoredSample]:
    """A journal holds a prompt's digest, but neither its text nor its gold."""
    saved = saved_outcomes(run.journals(model), name, _settings_id(entry))
    rows = sorted(filter(str.isdecimal, saved), key=int)
    outputs = [Output(row, saved[row][1].text, saved[row][1].answer_start) for row in rows]
    repeats: Counter[str] = Counter()
    for row, answer in zip(rows, answers_in(outputs, name), strict=True):
        question, outcome = saved[row]
        yield ScoredSample(
            dataset=name,
            row=int(row),
            question=question,
            repeat=repeats[question],
            prompt="",
            images=(),
            output=outcome.text,
            answer_start=None if answer is None else len(outcome.text) - len(answer.text),
            extracted=None,
            gold=None,
            correct=None,
            finish_reason=outcome.finish_reason,
            output_tokens=outcome.output_tokens,
        )
        repeats[question] += 1
