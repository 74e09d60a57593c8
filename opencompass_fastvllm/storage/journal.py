"""A dataset's append-only record of finished samples and growing traces.

docs/formats.md describes the lines. Each file can be replayed without the others.
"""

import logging
import os
import re
import threading
import zlib
from array import array
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from opencompass_fastvllm.digests import digest_json
from opencompass_fastvllm.errors import StorageError
from opencompass_fastvllm.files import lock, write_failure
from opencompass_fastvllm.traces.outcome import Outcome

log = logging.getLogger(__name__)
FORMAT_VERSION = 2
CHECKSUM = b',"crc32":"%08x"}'
CHECKSUM_LENGTH = len(CHECKSUM % 0)
Token = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class RecordKey(NamedTuple):
    """A record is reused only if all three match."""

    row: str
    prompt: str
    settings: str


class Line(msgspec.Struct, omit_defaults=True):
    format_version: int = 0
    settings_id: str = ""
    settings: dict[str, Any] | None = None
    key: RecordKey | None = None
    at: int = 0
    tokens: list[Token] | None = None
    outcome: Outcome | None = None
    crc32: str | None = None


class Record(NamedTuple):
    outcome: Outcome | None
    tokens: Sequence[int]  # of an unfinished sample, or of one that was cut by a limit


def read_outcomes(
    folder: Path, dataset: str, settings: Mapping[str, Any] | None = None
) -> tuple[dict[str, Any], dict[RecordKey, Outcome]]:
    """Return some settings, by default the last declared, and their outcomes from oldest to newest.

    It takes no lock, so a run may be going on.
    """
    latest: dict[str, Any] = {}
    outcomes: dict[RecordKey, Outcome] = {}
    for path in _files(folder, dataset):
        for line in filter(None, _lines(path)):
            if line.settings is not None:
                latest = line.settings
            elif line.key and line.outcome:
                outcomes.pop(line.key, None)
                outcomes[line.key] = line.outcome
    chosen = dict(settings or latest)
    settings_id = digest_json(chosen)
    return chosen, {
        key: outcome for key, outcome in outcomes.items() if key.settings == settings_id
    }


def _stem(dataset: str) -> str:
    return dataset.replace("/", "%2F")


def _files(folder: Path, dataset: str) -> list[Path]:
    # The first release took a slash in the name for a folder.
    places = dict.fromkeys([folder / dataset, folder / _stem(dataset)])
    return [
        path
        for place in places
        for path in sorted(place.parent.glob("*.jsonl"))
        if re.fullmatch(re.escape(place.name) + r"(@\d+)?\.jsonl", path.name)
    ]


def _sealed(opening: bytes) -> bytes:
    return opening + CHECKSUM % zlib.crc32(opening)


def _lines(path: Path) -> Iterator[Line | None]:
    """Yield the file's lines, and None for each that is torn or damaged."""
    decoder, is_past_format_1 = msgspec.json.Decoder(Line), False
    with path.open("rb") as file:
        for raw in filter(None, map(bytes.strip, file)):
            try:
                line = decoder.decode(raw)
            except (msgspec.DecodeError, UnicodeDecodeError):
                yield None
                continue
            is_intact = raw == _sealed(raw[:-CHECKSUM_LENGTH])
            # Format 1 had no checksums, and what a later format has is not known.
            is_past_format_1 |= is_intact or line.format_version == FORMAT_VERSION
            is_newer = line.format_version > FORMAT_VERSION
            if not is_intact and (line.crc32 is not None or (is_past_format_1 and not is_newer)):
                yield None
                continue
            if is_newer:
                raise StorageError(
                    f"{path} has format {line.format_version}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade opencompass_fastvllm to resume this run."
                )
            yield line


class Journal:
    def __init__(self, folder: Path, dataset: str, shard: int | None = None) -> None:
        stem = _stem(dataset)
        self.path = folder / (f"{stem}.jsonl" if shard is None else f"{stem}@{shard}.jsonl")
        self.refusals: Counter[str] = Counter()
        self._settings: dict[str, Mapping[str, Any]] = {}
        self._declared: set[str] = set()
        self._outcomes: dict[RecordKey, Outcome] = {}
        self._traces: dict[RecordKey, array[int]] = {}
        self._latest: dict[str, RecordKey] = {}
        self._saved: dict[RecordKey, int] = {}
        self._writing = threading.Lock()
        self._torn = True  # the last run may have died in mid-line
        with ExitStack() as stack:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                # Shards of one run share the dataset; an unsharded run needs all of it.
                stack.enter_context(lock(folder / f".{stem}.lock", shared=shard is not None))
                self._file = stack.enter_context(lock(self.path))
            except BlockingIOError:
                raise StorageError(
                    f"Another run is working on {dataset!r} in {folder}. Wait for it or stop "
                    "it, or give this run its own folder with -w."
                ) from None
            except OSError as error:
                raise write_failure(self.path, error) from error
            for path in _files(folder, dataset):
                self._replay(path)
            self._held = stack.pop_all()

    def close(self) -> None:
        with self._writing:
            self._held.close()

    def declare(self, settings: Mapping[str, Any]) -> str:
        """Record what the following samples are made with, and return its id."""
        settings_id = digest_json(settings)
        if settings_id not in self._declared:
            self._append(Line(FORMAT_VERSION, settings_id, dict(settings)))
            self._settings[settings_id] = settings
            self._declared.add(settings_id)
        return settings_id

    def records(self, settings_id: str) -> dict[RecordKey, Record]:
        """Return all that was made with these settings, by row."""
        keys = [key for key in {**self._outcomes, **self._traces} if key.settings == settings_id]
        return {
            key: Record(self._outcomes.get(key), self._traces.get(key, ()))
            for key in sorted(keys, key=lambda key: (len(key.row), key.row))
        }

    def settings_with_work(self) -> dict[str, Mapping[str, Any]]:
        """Return the settings that have any record, by id and oldest first."""
        used = {key.settings for key in (*self._outcomes, *self._traces)}
        return {name: settings for name, settings in self._settings.items() if name in used}

    def note_refusal(self, key: RecordKey, used: Container[RecordKey] = ()) -> None:
        """Count why the row's earlier record is not reused, unless another row has reused it."""
        if (other := self._latest.get(key.row)) and other != key and other not in used:
            self.refusals[self._difference(other, key)] += 1

    def save_progress(self, key: RecordKey, tokens: Sequence[int]) -> None:
        saved = self._saved.get(key, 0)
        if len(tokens) > saved:
            self._append(Line(key=key, at=saved, tokens=list(tokens[saved:])))
            self._saved[key] = len(tokens)

    def save_outcome(self, key: RecordKey, outcome: Outcome) -> None:
        self._append(Line(key=key, outcome=outcome))
        self._saved.pop(key, None)

    def sync(self) -> None:
        """Flush the journal to the disk, so that it survives a crash of the machine."""
        with self._writing:
            try:
                if not self._file.closed:
                    os.fsync(self._file.fileno())
            except OSError as error:
                raise write_failure(self.path, error) from error

    def _append(self, line: Line) -> None:
        data = _sealed(msgspec.json.encode(line)[:-1]) + b"\n"
        with self._writing:
            try:
                descriptor = self._file.fileno()
                size = os.fstat(descriptor).st_size if self._torn else 0
                if size and os.pread(descriptor, 1, size - 1) != b"\n":
                    data = b"\n" + data
                self._torn = True
                while data:
                    data = data[os.write(descriptor, data) :]
                self._torn = False
            except OSError as error:
                raise write_failure(self.path, error) from error

    def _replay(self, path: Path) -> None:
        traces: dict[RecordKey, array[int]] = {}
        damaged = 0
        for line in _lines(path):
            if line:
                self._take(line, traces)
            else:
                damaged += 1
        for key, tokens in traces.items():
            if len(tokens) > len(self._traces.get(key, ())):
                self._traces[key] = tokens
                # A trace from another file is written out whole, so that ours stands alone.
                self._saved[key] = len(tokens) if path == self.path else 0
        if damaged:
            log.warning(
                "Skipped %d torn or damaged lines in %s. What they held is generated again.",
                damaged,
                path,
            )

    def _take(self, line: Line, traces: "dict[RecordKey, array[int]]") -> None:
        if line.settings is not None:
            self._settings[line.settings_id] = line.settings
        if line.key is None:
            return
        self._latest[line.key.row] = line.key
        if line.outcome:
            self._outcomes[line.key] = line.outcome
            if line.outcome.ending != "length":  # which a higher limit may yet continue
                traces.pop(line.key, None)
        elif line.tokens:
            self._outcomes.pop(line.key, None)  # a higher limit let it continue
            tokens = traces.setdefault(line.key, array("i"))
            if line.at <= len(tokens):  # otherwise a lost line left a gap
                tokens[line.at :] = array("i", line.tokens)

    def _difference(self, old: RecordKey, new: RecordKey) -> str:
        before, after = self._settings.get(old.settings, {}), self._settings[new.settings]
        changes = [
            f"{name} changed from {before.get(name)!r} to {after.get(name)!r}"
            for name in sorted({*before, *after})
            if before.get(name) != after.get(name)
        ]
        if old.prompt != new.prompt:
            changes.append("the prompt changed")
        return "; ".join(changes)
