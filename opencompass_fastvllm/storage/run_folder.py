"""Names every path in a run's folder. Nothing else spells these paths."""

import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from itertools import count, takewhile
from pathlib import Path
from typing import NamedTuple

from opencompass_fastvllm.errors import StorageError
from opencompass_fastvllm.files import write_failure
from opencompass_fastvllm.storage.saved_config import saved_abbrs

OURS = "fastvllm"
REPORT = "report.json"
ASKED_ROWS = ".arrow"  # the suffix of the copy of a dataset beside its predictions
# Names the predictions that a copy belongs to, since another run may replace them.
PREDICTIONS_KEY = b"fastvllm_predictions"
VERDICTS = ".verdicts"  # the suffix of our judge's verdicts, beside the results
STAMP = re.compile(r"20\d\d[01]\d[0-3]\d_[0-2]\d[0-5]\d[0-5]\d")


class DatasetFiles(NamedTuple):
    predictions: Path
    results: Path

    def results_and_verdicts(self) -> list[Path]:
        """Return the results file and the judge's verdict files, which it would take as done."""
        name = rf"(tmp_)?{re.escape(self.results.stem)}(_llm_judge)?_replica\d+\.jsonl?"
        beside = self.results.parent.glob("*")
        return [self.results, *(file for file in beside if re.fullmatch(name, file.name))]

    def prediction_parts(self) -> list[Path]:
        """Return the whole predictions file, or else its shards in order."""
        if self.predictions.exists():
            return [self.predictions]
        shards = (self.predictions.with_stem(f"{self.predictions.stem}_{n}") for n in count())
        return list(takewhile(Path.exists, shards))


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def create(cls, work_dir: Path) -> "RunFolder":
        """Make a folder that is named after the time and that no other command has."""
        stamp = time.strftime("%Y%m%d_%H%M%S")
        for number in count(1):
            path = work_dir / (f"{stamp}_{number}" if number > 1 else stamp)
            try:
                path.mkdir(parents=True)
                break
            except OSError as error:
                if not path.exists():
                    raise write_failure(path, error) from error
        return cls(path)

    @classmethod
    def of_report(cls, report: Path, model: str) -> "RunFolder | None":
        """Return the report's run, or None for a judge's report or one that was copied out."""
        runs = map(cls, report.absolute().parents)
        return next((run for run in runs if run.report(model) == report.absolute()), None)

    @property
    def predictions(self) -> Path:
        return self.path / "predictions"

    @property
    def results(self) -> Path:
        return self.path / "results"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def command_log(self) -> Path:
        return self.logs / "fastvllm.log"

    @property
    def heartbeats(self) -> Path:
        return self.path / "heartbeats"

    @property
    def records(self) -> Path:
        return self.path / OURS

    def files(self, model: str, dataset: str) -> DatasetFiles:
        name = Path(model, f"{dataset}.json")
        return DatasetFiles(self.predictions / name, self.results / name)

    def predicted_models(self) -> list[str]:
        """Return the models that have predictions. An abbr with a slash is two folders deep."""
        named = {
            abbr
            for abbr in self.configured_abbrs()
            if "/" in abbr and (self.predictions / abbr).is_dir()
        }
        folders = {path.name for path in self.predictions.glob("*") if path.is_dir()}
        return sorted(named | folders - {abbr.partition("/")[0] for abbr in named})

    def predicted_datasets(self, model: str) -> list[str]:
        """Return the datasets that have predictions, with a shard under its dataset's name."""
        folder, configured = self.predictions / model, set(self.configured_abbrs())
        files = (
            file.relative_to(folder).with_suffix("") for file in sorted(folder.rglob("*.json"))
        )
        names = (
            file.as_posix()
            for file in files
            if file.as_posix() in configured or not file.match("tmp_*")
        )
        wholes = {name: re.sub(r"_\d+$", "", name) for name in names}
        return list(
            dict.fromkeys(
                whole if name not in configured and whole in configured else name
                for name, whole in wholes.items()
            )
        )

    def journals(self, model: str) -> Path:
        return self.records / model

    def report(self, model: str) -> Path:
        return self.journals(model) / REPORT

    @property
    def users_config(self) -> Path:
        """The config that `fastvllm eval` made."""
        return self.path / "config.py"

    @property
    def sweep_glob(self) -> Path:
        """The file that holds a sweep's --checkpoints, from its first wildcard on."""
        return self.path / "checkpoints.txt"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    @property
    def wandb_record(self) -> Path:
        """The file that says what a sweep has sent to Weights & Biases."""
        return self.path / "wandb.json"

    def config(self, invocation: str) -> Path:
        return self.path / "configs" / f"{invocation}.py"

    def configs(self) -> list[Path]:
        """Return the config that each command saved as `DATE_TIME_PID.py`, oldest first."""
        return sorted(self.config("").parent.glob("*.py"))

    def invocations(self) -> list[str]:
        return [config.stem for config in self.configs() if config.match("*_*_*.py")]

    def begun(self) -> datetime | None:
        """Return when the run's first command started."""
        stamps = (STAMP.match(name) for name in (*self.invocations(), self.path.name))
        first = next(filter(None, stamps), None)
        return datetime.strptime(first[0], "%Y%m%d_%H%M%S") if first else None

    def configured_abbrs(self) -> list[str]:
        """Return every abbr in the saved configs. A task is given only its own datasets."""
        return [abbr for config in self.configs() for abbr in saved_abbrs(config)]

    def set_aside(self, files: Iterable[Path]) -> Path:
        """Move those files that exist out of OpenCompass's sight, and return their new folder."""
        moving, stamp = list(filter(Path.exists, files)), time.strftime("%Y%m%d_%H%M%S")
        folders = (self.path / "set_aside" / (f"{stamp}_{n}" if n else stamp) for n in count())
        aside = next(
            folder
            for folder in folders
            if not any((folder / file.relative_to(self.path)).exists() for file in moving)
        )
        for file in moving:
            target = aside / file.relative_to(self.path)
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                file.rename(target)
            except OSError as error:
                raise write_failure(target, error) from error
        return aside


@dataclass(frozen=True)
class Placement:
    """Where one dataset's files go."""

    predictions: Path
    run: RunFolder | None  # None if the caller has a folder of its own
    model_abbr: str
    # OpenCompass's partitioners rename a shard and renumber its rows. These two undo that.
    dataset: str
    first_row: int | None = None
    model_output_limit: int | None = None
    is_judge: bool = False

    @property
    def name(self) -> str:
        return self.dataset[: self.dataset.rfind("/") + 1] + self.predictions.stem

    @property
    def folder(self) -> Path:
        """The folder of the journal and the report."""
        if self.run is None:
            return self.predictions.parent / OURS
        return self.run.journals(self.model_abbr) / ("judge" if self.is_judge else "")

    def configured_abbrs(self) -> list[str]:
        return self.run.configured_abbrs() if self.run else []


def find_reports(path: Path) -> list[Path]:
    """Return the reports of a run folder, or of the newest run in a folder of runs."""
    if path.is_file():
        return [path]
    homes = [path / OURS, *sorted(path.glob(f"*/{OURS}"), reverse=True)]
    for home in [path] if OURS in (path.name, path.parent.name) else homes:
        if found := sorted(home.rglob(REPORT), key=lambda file: (len(file.parts), file)):
            return found
    raise StorageError(
        f"{path} holds no {OURS}/MODEL/{REPORT}. Give the folder of a run that used "
        "VLLMFastChat. For another model class's predictions, use `fastvllm audit`."
    )


def page_for(report: Path) -> Path:
    return next((up for up in report.parents if up.name == OURS), report.parent) / "report.html"
