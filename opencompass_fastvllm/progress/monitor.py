"""Monitors one model's datasets in this process: shows progress and updates report.json."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from opencompass_fastvllm.credentials import scrubbed
from opencompass_fastvllm.errors import EngineClosed, FastVLLMError, StorageError
from opencompass_fastvllm.pool.pool import Pool
from opencompass_fastvllm.pool.source import Source
from opencompass_fastvllm.pool.status import Status
from opencompass_fastvllm.progress.display import Progress
from opencompass_fastvllm.progress.heartbeat import HeartbeatWriter
from opencompass_fastvllm.progress.tally import Tally
from opencompass_fastvllm.progress.timeline import Timeline
from opencompass_fastvllm.reporting.table import format_table
from opencompass_fastvllm.storage.heartbeats import Ending, Generation
from opencompass_fastvllm.storage.report import (
    Point,
    ReplicaEntry,
    Report,
    SelfTestEntry,
    TaskEntry,
    update_report,
)
from opencompass_fastvllm.storage.run_folder import Placement

log = logging.getLogger(__name__)
REFRESH_SECONDS = 1.0
REPORT_SECONDS = 30.0

# Returns the engines' settings, and the reason for each part of the fast path that is off.
Describe = Callable[[], tuple[dict[str, Any], dict[str, str]]]


class Monitor:
    def __init__(self, pool: Pool, placement: Placement, invocation: str) -> None:
        self.pool = pool
        self._run, self._folder, self._model = placement.run, placement.folder, placement.model_abbr
        self._invocation = invocation
        self._task_id = uuid.uuid4().hex[:8]
        self._before = pool.status()  # another model may have used this engine already
        self.describe_engine: Callable[[], Describe | None] = lambda: None
        self._timeline = Timeline()
        self._tallies: list[Tally] = []
        self._active = 0
        self._changing = threading.RLock()
        self._stop = threading.Event()
        self._watcher: threading.Thread | None = None

    def begin(self, tally: Tally) -> None:
        self._enter()
        self.note(tally)

    def end(self, tally: Tally, error: BaseException | None) -> None:
        tally.state = "complete" if error is None else "stopped"
        if isinstance(error, Exception) and not isinstance(error, EngineClosed):
            _fail(tally, error)
        self._leave()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep the monitor running between datasets, so that it prints one summary at the end."""
        self._enter()
        try:
            yield
        finally:
            self._leave()

    def note(self, tally: Tally) -> None:
        self._tallies.append(tally)

    def note_failure(self, name: str, error: Exception) -> None:
        """Record a dataset's failure, unless the dataset had begun and so is already recorded."""
        if all(tally.source.name != name for tally in self._tallies):
            tally = Tally(Source(name))
            _fail(tally, error)
            self.note(tally)

    def _enter(self) -> None:
        with self._changing:
            self._active += 1
            if self._watcher is None:
                self._stop = threading.Event()
                self._watcher = threading.Thread(target=self._watch, args=[self._stop], daemon=True)
                self._watcher.start()

    def _leave(self) -> None:
        with self._changing:
            self._active -= 1
            if self._active:
                return
            self._stop.set()
            if self._watcher:
                self._watcher.join()
            if report := self._write():
                names = dict.fromkeys(tally.source.name for tally in self._tallies)
                log.info("%s", format_table(report, names))
            self._tallies, self._watcher = [], None

    def _watch(self, stop: threading.Event) -> None:
        progress = Progress(time.monotonic())
        heartbeat = self._start_heartbeat(progress)
        written_at, declared = float("-inf"), 0
        while not stop.wait(REFRESH_SECONDS):
            now = time.monotonic()
            status = self._status()
            self._timeline.add(status)
            progress.show(now, status, list(self._tallies))
            # Write the report as soon as a dataset begins, so that a killed run can be scored.
            begun = sum(bool(tally.total) for tally in list(self._tallies))
            if self._tallies and (now - written_at >= REPORT_SECONDS or begun > declared):
                written_at, declared = now, begun
                self._write()
        progress.close()
        if heartbeat:
            heartbeat.close(_ending(self._tallies))

    def _start_heartbeat(self, progress: Progress) -> HeartbeatWriter | None:
        if self._run is None:
            return None
        model = self._folder.relative_to(self._run.records).as_posix()

        def generation() -> Generation:
            datasets = {tally.source.name: tally.progress() for tally in list(self._tallies)}
            return Generation(model, datasets, progress.pace)

        return HeartbeatWriter(self._run, lambda: self._invocation, generation)

    def _status(self) -> Status:
        now, before = self.pool.status(), self._before
        return replace(
            now,
            startup_seconds=now.startup_seconds - before.startup_seconds,
            generation_seconds=now.generation_seconds - before.generation_seconds,
            replicas=tuple(
                replace(new, samples=new.samples - old.samples, tokens=new.tokens - old.tokens)
                for new, old in zip(now.replicas, before.replicas, strict=True)
            ),
        )

    def _write(self) -> Report | None:
        if not self._tallies:
            return None
        describe = self.describe_engine()
        engine, left_off = describe() if describe else ({}, {})
        task = task_entry(self._invocation, self._status(), engine, self._timeline.points())
        task.fast_path_off = left_off
        datasets = {tally.source.name: tally.entry() for tally in list(self._tallies)}
        try:
            return update_report(self._folder, self._model, self._task_id, task, datasets)
        except StorageError as error:  # predictions matter more than their report
            log.warning("%s", error)
            return None


def task_entry(
    invocation: str, status: Status, engine: dict[str, Any], timeline: list[Point]
) -> TaskEntry:
    replicas = [
        ReplicaEntry(
            replica.name,
            replica.samples,
            replica.tokens,
            replica.restarts,
            replica.kv_tokens,
            round(replica.startup_seconds, 2),
            replica.measured.tokens_per_step,
            replica.measured.draft_gain,
            replica.measured.packed_matrices or None,
            replica.measured.unpacked_matrices or None,
            [SelfTestEntry(not test.problem, **asdict(test)) for test in replica.self_tests],
        )
        for replica in status.replicas
    ]
    seconds = round(status.startup_seconds, 2), round(status.generation_seconds, 2)
    return TaskEntry(invocation, *seconds, status.context_length, engine, timeline, replicas)


def _ending(tallies: list[Tally]) -> Ending:
    states = {tally.state for tally in tallies}
    return "failed" if "failed" in states else "finished" if states == {"complete"} else "stopped"


def _fail(tally: Tally, error: Exception) -> None:
    is_expected = isinstance(error, FastVLLMError)
    cause = str(error) if is_expected else f"{type(error).__name__}: {error}"
    tally.state, tally.error = "failed", scrubbed(cause)
    log.error("%s failed: %s", tally.source.name, tally.error)


_monitors: dict[tuple[Pool, Path], Monitor] = {}
_creating = threading.Lock()


def monitor_for(pool: Pool, placement: Placement, invocation: str) -> Monitor:
    folder = placement.folder
    with _creating:
        known = _monitors.get((pool, folder))
        if known is None or known._invocation != invocation:
            known = _monitors[pool, folder] = Monitor(pool, placement, invocation)
        return known
