"""Runs the coordinator on its own thread, behind a blocking, thread-safe `run`."""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from queue import Empty, SimpleQueue

from opencompass_fastvllm.errors import EngineClosed
from opencompass_fastvllm.pool.coordinator import Coordinator
from opencompass_fastvllm.pool.slot import ReplicaSlot
from opencompass_fastvllm.pool.source import Job, Source
from opencompass_fastvllm.pool.status import Status

TICK_SECONDS = 0.5
# The most events handled between two dispatches, so that a flood of events cannot starve engines.
ROUND_EVENTS = 64
SAVE_ON_INTERRUPT_SECONDS = 10


class Pool:
    """Runs jobs on a set of replicas, which start when the first job arrives."""

    def __init__(self, slots: Sequence[ReplicaSlot]) -> None:
        self._inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._coordinator = Coordinator(slots, self._inbox.put, time.monotonic)
        self._status = self._coordinator.status()
        self._accepting = threading.Lock()
        self.closed = False
        self._serving = True
        self._thread = threading.Thread(target=self._serve, name="fastvllm-pool", daemon=True)
        self._thread.start()

    @property
    def idle(self) -> bool:
        return self._coordinator.idle

    def run(self, job: Job) -> None:
        """Block until every sample of the job has an outcome, or raise the job's error."""
        if not job.remaining:
            return
        if not self._post(partial(self._coordinator.add, job)):
            raise EngineClosed("The engine was closed.")
        try:
            job.done.wait()
        except BaseException as interrupt:
            if self._post(partial(self._coordinator.abandon, job, interrupt)):
                job.done.wait(SAVE_ON_INTERRUPT_SECONDS)
            raise
        if job.error:
            raise job.error

    def warm_up(self) -> None:
        """Start the replicas now, without waiting for the first job."""
        self._post(self._coordinator.fleet.start)

    def abort(self, source: Source, error: BaseException) -> None:
        self._post(partial(self._coordinator.abort, source, error))

    def status(self) -> Status:
        answered = threading.Event()

        def refresh() -> None:
            self._status = self._coordinator.status()
            answered.set()

        if self._post(refresh):
            answered.wait(timeout=5)
        return self._status

    def close(self) -> None:
        """Save unfinished traces, fail their jobs and stop the replicas."""
        with self._accepting:
            if not self.closed:
                self.closed = True
                self._inbox.put(self._shut_down)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _post(self, action: Callable[[], None]) -> bool:
        with self._accepting:
            if not self.closed:
                self._inbox.put(action)
            return not self.closed

    def _serve(self) -> None:
        coordinator = self._coordinator
        ticked_at = time.monotonic()
        while self._serving:
            try:
                with contextlib.suppress(Empty):
                    self._inbox.get(timeout=TICK_SECONDS)()
                    for _ in range(ROUND_EVENTS):
                        self._inbox.get_nowait()()
                if time.monotonic() - ticked_at >= TICK_SECONDS:
                    ticked_at = time.monotonic()
                    coordinator.tick()
                coordinator.dispatch()
            except Exception as error:  # callers must get it, or they would wait for ever
                coordinator.fail(error)

    def _shut_down(self) -> None:
        self._serving = False
        self._coordinator.fail(EngineClosed("The engine was closed before it finished."))
        self._status = self._coordinator.status()
        self._coordinator.fleet.close()
