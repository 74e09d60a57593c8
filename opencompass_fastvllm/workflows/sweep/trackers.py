"""Logs a sweep's scores by step to TensorBoard and to Weights & Biases."""

import json
import time
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any, Protocol

from opencompass_fastvllm.errors import ConfigError, StorageError
from opencompass_fastvllm.files import write_failure, write_json
from opencompass_fastvllm.results.scores import Score
from opencompass_fastvllm.storage.run_folder import RunFolder
from opencompass_fastvllm.workflows.sweep.finding import Checkpoint

BESIDE_THE_SCORE = ("low", "high", "cut", "looping", "unextracted")
WANDB_STEP = "checkpoint_step"
WANDB_FORMAT_VERSION = 1

Points = dict[int, dict[str, float]]  # by step, and then by a name such as gsm8k/accuracy


class Tracker(Protocol):
    def update(self, points: Points) -> None:
        """Take all of the sweep's points so far, of which most have been given before."""

    def close(self) -> None: ...


class TensorBoard:
    """Replaces the whole log at each change.

    Checkpoints end in any order, and TensorBoard drops every later step when an earlier one comes.
    """

    def __init__(self, run: RunFolder) -> None:
        self._folder = run.tensorboard
        self._written: Points = {}

    def update(self, points: Points) -> None:
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.compat.proto.summary_pb2 import Summary
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        if points == self._written:
            return
        try:
            outdated = list(self._folder.glob("events.out.tfevents.*.fastvllm"))
            writer = EventFileWriter(str(self._folder), filename_suffix=".fastvllm")
            # This makes a TensorBoard that is already open forget the outdated file.
            start = SessionLog(status=SessionLog.START)
            writer.add_event(Event(wall_time=time.time(), session_log=start))
            for step, scalars in sorted(points.items()):
                values = [Summary.Value(tag=tag, simple_value=scalars[tag]) for tag in scalars]
                summary = Summary(value=values)
                writer.add_event(Event(wall_time=time.time(), step=step, summary=summary))
            writer.close()
            for file in outdated:
                file.unlink(missing_ok=True)
        except OSError as error:
            raise write_failure(self._folder, error) from error
        self._written = points

    def close(self) -> None:
        pass


class WeightsAndBiases:
    """Keeps one W&B run for each sweep, and a file of the rows that it has been sent."""

    def __init__(self, run: RunFolder) -> None:
        import wandb

        self._file = run.wandb_record
        self._record = self._read() if self._file.exists() else self._new_record()
        # Only scores are sent: the command line and the console may hold keys or questions.
        private = wandb.Settings(
            console="off",
            disable_git=True,
            save_code=False,
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
        )
        try:
            self._run = wandb.init(
                id=self._record["id"],
                name=run.path.name,
                job_type="eval",
                dir=run.path,
                resume="allow",
                settings=private,
            )
        except wandb.Error as error:
            raise ConfigError(
                f"Weights & Biases did not start: {error} Run `wandb login`, or set "
                "WANDB_MODE=offline."
            ) from error
        # W&B's own step may only rise, and checkpoints end in any order.
        self._run.define_metric("*", step_metric=WANDB_STEP)
        self._rows = self._record["projects"].setdefault(self._run.project, [])

    @staticmethod
    def _new_record() -> dict[str, Any]:
        return {"format_version": WANDB_FORMAT_VERSION, "id": uuid.uuid4().hex[:12], "projects": {}}

    def _read(self) -> dict[str, Any]:
        try:
            record: dict[str, Any] = json.loads(self._file.read_bytes())
            is_newer = record["format_version"] > WANDB_FORMAT_VERSION
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise StorageError(
                f"{self._file} is damaged ({error!r}). Delete it to start a new W&B run."
            ) from error
        if is_newer:
            raise StorageError(f"{self._file} has a newer format. Upgrade opencompass_fastvllm.")
        return record

    def update(self, points: Points) -> None:
        logged = {(row[WANDB_STEP], tag): row[tag] for row in self._rows for tag in row}
        for step, scalars in sorted(points.items()):
            new = {tag: value for tag, value in scalars.items() if logged.get((step, tag)) != value}
            if new and not self._run.disabled:
                row = {WANDB_STEP: step, **new}
                # An offline run would otherwise number its rows from 0 again after a resume.
                self._run.log(dict(row), step=max(len(self._rows), self._run.step), commit=True)
                self._rows.append(row)
                write_json(self._file, self._record)

    def close(self) -> None:
        self._run.finish()


# Each name is also that of the library, and of the extra that installs it.
TRACKERS: dict[str, Callable[[RunFolder], Tracker]] = {
    "tensorboard": TensorBoard,
    "wandb": WeightsAndBiases,
}


def require_libraries(names: Sequence[str]) -> None:
    for name in names:
        # W&B leaves a folder `wandb` wherever it is run, which would pass for a package.
        if not ((spec := find_spec(name)) and spec.origin):
            raise ConfigError(f"--log-to {name} needs that library. Run `pip install {name}`.")


def points_of(checkpoints: Sequence[Checkpoint]) -> tuple[Points, list[str]]:
    """Return the whole scores, and the scored checkpoints that have no step to be logged at."""
    counts = Counter(checkpoint.step for checkpoint in checkpoints)
    points: Points = {}
    stepless = []
    for checkpoint in checkpoints:
        scalars = {
            f"{score.name}/{name}": float(value)
            for score in map(Score.rounded, checkpoint.scores)
            if score.score is not None and not score.partial
            for name, value in [
                (score.metric, score.score),
                *((name, getattr(score, name)) for name in BESIDE_THE_SCORE),
            ]
            if value is not None
        }
        step = checkpoint.step
        if scalars and isinstance(step, int) and counts[step] == 1 and not checkpoint.step_is_guess:
            points[step] = scalars
        elif scalars:
            stepless.append(checkpoint.name)
    return points, stepless
