"""The facts that a resume is planned from: what a folder holds, and what a config asks for."""

import glob
import json
import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opencompass_fastvllm.results.results_file import count_ungraded, scoring_version
from opencompass_fastvllm.settings.identity import Settings
from opencompass_fastvllm.storage.origins import Markers, Origin, read_origin
from opencompass_fastvllm.storage.report import DamagedReport, read_report
from opencompass_fastvllm.storage.run_folder import DatasetFiles, RunFolder


@dataclass(frozen=True)
class Stored:
    """What a run folder holds for one model and dataset."""

    files: DatasetFiles
    # The predictions file or else its shards, each with its origin.
    parts: Mapping[Path, Origin | None] = field(default_factory=dict)
    # The whole file's origin, which stays if that file is deleted.
    origin: Origin | None = None
    has_results: bool = False
    scoring_version: int | None = None  # None if the results are absent or damaged
    results_outdated: bool = False
    verdicts: Sequence[Path] = ()
    # Whether report.json knows that the dataset is complete.
    reported: bool = True
    ungraded: int = 0  # the results' rows with no verdict, or on which the scorer failed

    @property
    def is_whole(self) -> bool:
        return self.files.predictions in self.parts

    @property
    def recorded(self) -> dict[Path, Origin]:
        """The origins that say what made their predictions. Unmodified OpenCompass writes none."""
        origins = self.parts or {self.files.predictions: self.origin}
        return {file: origin for file, origin in origins.items() if origin and origin.files}


@dataclass(frozen=True)
class Requested:
    """What a config asks of one model and dataset, in the terms of an origin."""

    paths: Sequence[str]
    files: Settings | None  # None if the weights are gone
    model: Settings
    dataset: Settings
    scoring: Settings
    is_served: bool = False
    # Whether every row that the stored predictions answer is still asked for.
    keeps_rows: bool = True
    # The file and the range of each shard, if a partitioner of OpenCompass cuts the dataset up.
    shards: Mapping[Path, str] | None = None
    # For predictions that do not record where their answers start.
    markers: Markers | None = None
    markers_dropped: bool = False


@dataclass(frozen=True)
class DatasetFacts:
    model: str
    dataset: str
    stored: Stored
    requested: Requested | None  # None if there is nothing to compare, as for other model classes
    answers_only: bool = False


def read_stored(run: RunFolder, model: str, dataset: str, reported: Container[str]) -> Stored:
    files = run.files(model, dataset)
    origin, has_results = read_origin(files.predictions), files.results.exists()
    is_whole = files.predictions.exists()
    parts = {files.predictions: origin} if is_whole else _read_shards(run, files.predictions)
    thinking_apart = any(part and part.thinking_apart for part in parts.values())
    version, ungraded = _read_results(files.results, thinking_apart)
    return Stored(
        files,
        parts,
        origin,
        has_results,
        version,
        bool(origin and origin.outdates(files.results)),
        files.results_and_verdicts()[1:],
        dataset in reported,
        ungraded,
    )


def reported_complete(run: RunFolder, model: str) -> set[str]:
    """Return the datasets that the model's report.json calls complete."""
    home, names = run.journals(model), set()
    # The first release took a slash in a dataset's abbr for a folder with a report of its own.
    for path in set(home.rglob(run.report(model).name)) - {run.report(f"{model}/judge")}:
        try:
            entries = read_report(path).datasets
        except DamagedReport:
            continue
        folder = path.parent.relative_to(home)
        names |= {str(folder / name) for name in entries if entries[name].state == "complete"}
    return names


def _read_shards(run: RunFolder, whole: Path) -> dict[Path, Origin | None]:
    """Return the shards that exist. An interrupted run may have finished any of them."""
    shard_name = re.compile(rf"{re.escape(whole.stem)}_\d+")
    beside = sorted(whole.parent.glob(f"{glob.escape(whole.stem)}_*.json"))
    found = [file for file in beside if shard_name.fullmatch(file.stem)]
    datasets = {Path(abbr).name for abbr in run.configured_abbrs()} if found else set()
    return {file: read_origin(file) for file in found if file.stem not in datasets}


def _read_results(file: Path, thinking_apart: bool) -> tuple[int | None, int]:
    """Return the scoring's version, and how many rows have no grade."""
    try:
        results = json.loads(file.read_bytes())
        return scoring_version(results, thinking_apart), count_ungraded(results)
    except (OSError, ValueError, AttributeError):
        return None, 0
