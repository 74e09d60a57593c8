"""The files in which each process of a run says, every few seconds, how far it has come."""

from pathlib import Path
from typing import Literal

import msgspec

from opencompass_fastvllm.errors import StorageError
from opencompass_fastvllm.files import write_text
from opencompass_fastvllm.storage.report import DatasetEntry
from opencompass_fastvllm.storage.run_folder import RunFolder

FORMAT_VERSION = 1
Ending = Literal["finished", "stopped", "failed"]


class DatasetProgress(msgspec.Struct):
    state: str
    done: int
    samples: int
    cut: int
    looping: int

    @classmethod
    def of(cls, entry: DatasetEntry) -> "DatasetProgress":
        return cls(entry.state, entry.done, entry.samples, entry.cut_outputs, entry.loops)


class Pace(msgspec.Struct):
    tokens_per_second: float
    seconds_left: float | None = None
    is_upper_bound: bool = False  # a dataset has no finished output to estimate from


class Generation(msgspec.Struct):
    model: str  # its folder of journals, which for a judge is MODEL/judge
    datasets: dict[str, DatasetProgress]
    pace: Pace | None  # None while the engine starts


class LoggedWarning(msgspec.Struct):
    time: float
    message: str


class Heartbeat(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    invocation: str
    host: str
    pid: int
    pid_namespace: str  # where `pid` has a meaning
    started: float
    written: float
    ending: Ending | None = None
    warning: LoggedWarning | None = None
    generation: Generation | None = None  # None for the command that starts the tasks


def write_heartbeat(file: Path, heartbeat: Heartbeat) -> None:
    write_text(file, msgspec.json.encode(heartbeat).decode())


def read_heartbeats(run: RunFolder) -> list[Heartbeat]:
    """Return the run's heartbeats, in the order in which their processes started."""
    found = []
    for file in run.heartbeats.glob("*.json"):
        try:
            fields = msgspec.json.decode(file.read_bytes())
            if fields["format_version"] > FORMAT_VERSION:
                raise StorageError(f"{file} has a newer format. Upgrade opencompass_fastvllm.")
            found.append(msgspec.convert(fields, Heartbeat))
        except PermissionError as error:
            raise StorageError(f"Cannot read {file}: {error.strerror}.") from error
        except (OSError, KeyError, TypeError, msgspec.MsgspecError):
            continue  # a crash of its machine can leave it empty
    return sorted(found, key=lambda heartbeat: heartbeat.started)
