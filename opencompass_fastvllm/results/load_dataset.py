"""Loads one dataset of a run: from its predictions and results, or else from its journal."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from opencompass_fastvllm.digests import digest_prompts
from opencompass_fastvllm.errors import StorageError
from opencompass_fastvllm.results.outputs import answers_in, answers_of_file
from opencompass_fastvllm.results.questions import question_name
from opencompass_fastvllm.results.results_file import Grades, read_grades
from opencompass_fastvllm.results.rows import (
    Row,
    scored_samples,
    stored_samples,
    with_ending_counts,
)
from opencompass_fastvllm.results.samples import DatasetResult
from opencompass_fastvllm.storage.journal import read_outcomes
from opencompass_fastvllm.storage.origins import read_origin
from opencompass_fastvllm.storage.report import DatasetEntry
from opencompass_fastvllm.storage.rows import with_whole_outputs
from opencompass_fastvllm.storage.run_folder import DatasetFiles
from opencompass_fastvllm.traces.outcome import Outcome

log = logging.getLogger(__name__)
OUTCOME_KEYS = ("output_tokens", "finish_reason", "ending", "looped", "answer_start")
# Runs a dataset's evaluator on so many whole repeats of its rows, and returns the results file.
Scorer = Callable[[str, Sequence[Row], int], Mapping[str, Any]]


@dataclass(frozen=True)
class StoredDataset:
    """Where a dataset's files are, and what the run's config and report say about it."""

    name: str
    files: DatasetFiles
    journals: Path | None = None
    config: Mapping[str, Any] | None = None
    entries: Sequence[DatasetEntry] = ()  # one for each shard

    @property
    def settings(self) -> dict[str, Any]:
        """The generation settings, as the journal names them."""
        recorded = self.entries[0].settings if self.entries else {}
        return {key: value for key, value in recorded.items() if key != "cap_set_by"}

    @property
    def repeats(self) -> int | None:
        return None if self.config is None else int(self.config.get("n", 1))


def load_dataset(stored: StoredDataset, scorer: Scorer | None = None) -> DatasetResult:
    """Load a dataset. If it has no results file, `scorer` grades the repeats that are whole."""
    files = stored.files
    # The files decide, since a kill can come between them and the report.
    is_complete = stored.entries and all(entry.state == "complete" for entry in stored.entries)
    # Only a results file shows that no shard has still to begin.
    is_scored = files.results.exists() and (is_complete or files.prediction_parts())
    if files.predictions.exists() or is_scored:
        return _from_predictions(stored, scorer)
    return load_journal(stored, scorer)


def _from_predictions(stored: StoredDataset, scorer: Scorer | None) -> DatasetResult:
    name, files, parts = stored.name, stored.files, stored.files.prediction_parts()
    origin, rows = read_origin(parts[0] if parts else files.predictions), _read_rows(parts)
    repeats = (origin and origin.dataset.get("n")) or stored.repeats
    outputs = sum(entry.samples for entry in stored.entries)
    if files.results.exists() and not (origin and origin.outdates(files.results)):
        results: Mapping[str, Any] = _read_json(files.results)
    else:
        results = scorer(name, rows, repeats or 1) if scorer and rows else {}
    grades = read_grades(results, len(rows) or outputs, repeats or 1)
    # With num_return_sequences, each output of a row has been scored as a repeat.
    is_split = bool(grades and grades.score.repeats > (repeats or 1))
    samples = stored_samples(dict(enumerate(rows)), is_split)
    if grades and is_split:
        repeats = grades.score.repeats
        grades = read_grades(results, len(samples) or outputs, repeats)
    answers = answers_of_file([sample.last_output for sample in samples], parts[0]) if rows else []
    prompt_tokens = sum(entry.prompt_tokens for entry in stored.entries)
    return DatasetResult(
        name,
        scored_samples(name, samples, answers, grades, repeats),
        origin,
        datasets=(name,),
        evaluator_scores=(with_ending_counts(grades.score, samples),) if grades else (),
        planned_repeats=repeats or 1,
        prompt_tokens=prompt_tokens if outputs == len(samples) else None,
    )


def load_journal(stored: StoredDataset, scorer: Scorer | None = None) -> DatasetResult:
    """Load the outputs so far. A journal has each prompt's digest, but not its text or gold."""
    name, repeats = stored.name, stored.repeats or 1
    outcomes = read_outcomes(stored.journals, name, stored.settings)[1] if stored.journals else {}
    keys = {int(key.row): key for key in outcomes if key.row.isdecimal()}
    digests = {number: key.prompt for number, key in keys.items()}
    rows = {number: _as_row(outcomes[key]) for number, key in keys.items()}
    # Shards that have not begun are not in the report, so only a whole dataset's size is known.
    is_sized = len(stored.entries) == 1 and not stored.entries[0].shard_of
    size = stored.entries[0].samples // repeats if is_sized else 0
    whole = (
        _rows_of_whole_repeats(digests, size, repeats, stored.entries[0].prompts) if size else []
    )

    grades: Grades | None = None
    if scorer and whole:
        scored = {number: rows[number] for number in whole}
        results = scorer(name, list(scored.values()), len(whole) // size)
        if grades := read_grades(results, len(whole), len(whole) // size):
            score = with_ending_counts(grades.score, stored_samples(scored, False))
            grades = grades._replace(score=score)

    samples = []
    for numbers_of_part, grades_of_part in ((whole, grades), (rows.keys() - whole, None)):
        part = stored_samples({number: rows[number] for number in numbers_of_part}, False)
        answers = answers_in([sample.last_output for sample in part], name)
        samples += scored_samples(name, part, answers, grades_of_part, None)
    questions = _questions_by_row(digests, size)
    return DatasetResult(
        name,
        [
            replace(sample, question=questions[sample.row])
            for sample in sorted(samples, key=lambda sample: sample.row)
        ],
        None,
        datasets=(name,),
        evaluator_scores=(grades.score,) if grades else (),
        planned_repeats=repeats,
        unfinished=frozenset([name]),
    )


def _rows_of_whole_repeats(
    digests: Mapping[int, str], size: int, repeats: int, prompts: str | None
) -> list[int]:
    whole: list[int] = []
    for start in range(0, size * repeats, size):
        repeat = range(start, start + size)
        found = [digests[number] for number in repeat if number in digests]
        # The journal may also hold answers to an earlier command's prompts.
        if len(found) == size and digest_prompts(found) == prompts:
            whole += repeat
    return whole


def _questions_by_row(digests: Mapping[int, str], size: int) -> dict[int, str]:
    """Name each row's question. One prompt at two places of a repeat is two questions."""
    place_of = {number: number % size if size else 0 for number in digests}
    copies: dict[str, dict[int, int]] = defaultdict(dict)
    for number in sorted(digests, key=place_of.__getitem__):
        places = copies[digests[number]]
        places.setdefault(place_of[number], len(places))
    return {
        number: question_name(digest, copies[digest][place_of[number]])
        for number, digest in digests.items()
    }


def _as_row(outcome: Outcome) -> Row:
    known = {key: getattr(outcome, key) for key in OUTCOME_KEYS}
    if not isinstance(outcome.answer_start, int | None):  # journal 1 did not record it
        del known["answer_start"]
    return {"origin_prompt": "", "prediction": outcome.text, **known}


def _read_rows(parts: Sequence[Path]) -> list[Row]:
    """Read the rows of all the shards. If one is damaged, the results file still has the score."""
    try:
        rows = [row for part in parts for row in _read_json(part).values()]
    except StorageError as error:
        log.warning("Its samples are left out: %s", error)
        return []
    if all(isinstance(row, dict) and "prediction" in row for row in rows):
        return list(map(with_whole_outputs, rows))
    log.warning('The samples of %s are left out, since its rows have no "prediction".', parts[0])
    return []


def _read_json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise StorageError(f"{file} is damaged ({error}). Move it away.") from error
