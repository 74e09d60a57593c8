"""The pool's event handling: sends samples to replicas and processes what they stream back.

The coordinator has no thread or clock of its own, so tests and benchmarks can simulate it.
"""

import contextlib
import itertools
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from opencompass_fastvllm.errors import EngineError, StorageError, some_of
from opencompass_fastvllm.pool.fleet import Fleet
from opencompass_fastvllm.pool.quarantine import Quarantine, SampleFailure
from opencompass_fastvllm.pool.rebalance import samples_to_move
from opencompass_fastvllm.pool.scheduler import Scheduler
from opencompass_fastvllm.pool.slot import PendingSample, ReplicaSlot
from opencompass_fastvllm.pool.source import Job, Source
from opencompass_fastvllm.pool.status import Status
from opencompass_fastvllm.replicas import protocol as events
from opencompass_fastvllm.replicas.protocol import Chunk, Event, Replica, Request
from opencompass_fastvllm.traces.outcome import Outcome
from opencompass_fastvllm.traces.trace import Verdict

log = logging.getLogger(__name__)
SAVE_SECONDS = 15.0
MAX_RETRIES = 8

Defer = Callable[[Callable[[], None]], None]


class Coordinator:
    """Runs jobs on a fleet of replicas.

    Not thread-safe: `defer` must deliver the replicas' events to the thread that calls the methods.
    """

    def __init__(
        self, slots: Sequence[ReplicaSlot], defer: Defer, clock: Callable[[], float]
    ) -> None:
        self.fleet = Fleet(slots, lambda *event: defer(partial(self._handle, *event)), clock)
        self._clock = clock
        self._scheduler = Scheduler()
        self._quarantine = Quarantine()
        self._jobs: dict[Job, None] = {}
        self._unsaved: set[PendingSample] = set()
        self._request_ids = itertools.count()
        self._failure: BaseException | None = None
        self._saved_at = self._counted_at = clock()
        self._startup_seconds = self._generation_seconds = 0.0

    @property
    def idle(self) -> bool:
        return not self._jobs

    def add(self, job: Job) -> None:
        self._count_time()
        if failure := self._failure or job.source.failure:
            job.error = failure
            job.done.set()
            return
        self._jobs[job] = None
        self._scheduler.backlog.add(job)
        self.fleet.start()

    def abandon(self, job: Job, error: BaseException) -> None:
        """End a job early with an error, and save its partial outputs."""
        if job not in self._jobs:
            return
        self._scheduler.remove(job)
        self._quarantine.remove(job)
        self._unsaved = {pending for pending in self._unsaved if pending.job is not job}
        for slot in self.fleet.slots:
            self._withdraw(
                slot, [key for key, pending in slot.assigned.items() if pending.job is job]
            )
        with contextlib.suppress(StorageError):  # `error` is the cause that the user needs to see
            for sample in job.samples:
                job.source.save_progress(sample)
        # Keep the message about any sample that was dropped earlier.
        job.error = EngineError(f"{error}\n{job.error}") if job.error else error
        self._close(job)

    def abort(self, source: Source, error: BaseException) -> None:
        """Fail the current and future jobs of one dataset."""
        source.failure = error
        for job in [job for job in self._jobs if job.source is source]:
            self.abandon(job, error)

    def fail(self, error: BaseException) -> None:
        """Fail every current and future job."""
        self._failure = self._failure or error
        for job in list(self._jobs):
            self.abandon(job, error)

    def dispatch(self) -> None:
        """Send waiting samples to replicas that have room. Call this after each round of events."""
        if self.fleet.failure:
            self.fail(self.fleet.failure)
        if 0 < len(self._quarantine.failed) == self._scheduler.backlog.unfinished:
            self._fail_remaining_jobs()
        self._send(self._quarantine.begin_trial(self.fleet.slots, self._recall))
        if slots := self._open_slots():
            self._send(self._scheduler.admissions(slots, self.fleet.expected_replicas))

    def tick(self) -> None:
        """Restart stalled replicas, rebalance and save progress. Call this about twice a second."""
        for slot, crash in self.fleet.stalled():
            self._handle_crash(slot, crash)
        self._scheduler.backlog.reorder()
        for slot, ids in samples_to_move(self._open_slots(), self._scheduler.anything_waiting):
            self._recall(slot, ids)
        if self._clock() - self._saved_at >= SAVE_SECONDS:
            self._saved_at = self._clock()
            self._save_traces()

    def status(self) -> Status:
        self._count_time()
        seconds = self._startup_seconds, self._generation_seconds
        return Status(self.fleet.status(), self.fleet.context_length, *seconds)

    def _open_slots(self) -> list[ReplicaSlot]:
        return [slot for slot in self.fleet.ready if slot is not self._quarantine.slot]

    def _send(self, placements: Iterable[tuple[ReplicaSlot, PendingSample]]) -> None:
        requests: dict[ReplicaSlot, list[Request]] = defaultdict(list)
        for slot, pending in placements:
            assert self.fleet.context_length is not None
            sample = pending.sample
            if pending.job not in self._jobs:
                continue
            if sample.trace is None and (outcome := sample.open(self.fleet.context_length)):
                self._finish(pending, outcome)
                continue
            if not slot.assigned:
                slot.last_event_at = self._clock()  # idle time does not count as a stall
            request = sample.request(next(self._request_ids))
            slot.assign(request.id, pending)
            requests[slot].append(request)
        for slot, batch in requests.items():
            assert slot.replica is not None
            slot.replica.submit([request for request in batch if request.id in slot.assigned])

    def _recall(self, slot: ReplicaSlot, ids: list[int] | None = None) -> None:
        """Take samples back from a replica (all of them by default) and requeue them."""
        for pending in self._withdraw(slot, list(slot.assigned) if ids is None else ids):
            pending.sample.interrupt()
            self._scheduler.requeue(pending)

    def _withdraw(self, slot: ReplicaSlot, ids: list[int]) -> list[PendingSample]:
        if ids and slot.replica:
            slot.replica.cancel(ids)
        return [slot.release(request_id) for request_id in ids]

    def _handle(self, slot: ReplicaSlot, replica: Replica, event: Event) -> None:
        if slot.replica is not replica:
            return
        match event:
            case events.Streamed(chunks):
                self._handle_tokens(slot, chunks)
            case events.Ready():
                self._count_time()
                self.fleet.admit(slot, event)
            case events.Measured():
                slot.measured = event
            case events.SelfTest():
                slot.self_tests.append(event)
            case events.Resized(size):
                slot.capacity = slot.capacity and replace(slot.capacity, max_sequences=size)
            case events.Died():
                self._handle_crash(slot, event)
            case _ if event.id in slot.assigned:
                slot.last_event_at = self._clock()
                self._handle_request_event(slot, slot.release(event.id), event)

    def _handle_request_event(
        self, slot: ReplicaSlot, pending: PendingSample, event: Event
    ) -> None:
        """Handle an event about one request, which has already been released from its slot."""
        sample = pending.sample
        match event:
            case events.Scored(_, logprob):
                slot.samples, slot.stalls = slot.samples + 1, 0
                self._finish(pending, sample.conclude_scoring(logprob))
                self._drop_poison_samples()
            case events.Rejected(_, reason, problem):
                self._finish(pending, sample.reject(reason, problem))
            case events.Refused(_, reason):
                self.abandon(pending.job, EngineError(f"vLLM refused {pending.name}: {reason}"))
            case events.Interrupted(_, cause, caused_by_request):
                starts_again = sample.generated > 0 and not sample.continuable
                pending.retries += caused_by_request or starts_again
                sample.interrupt()
                if pending.retries < MAX_RETRIES:
                    self._scheduler.requeue(pending)
                else:
                    self._quarantine.failed[pending] = SampleFailure("keeps failing", cause)
            case events.Sized(request_id, image_tokens):
                assert slot.replica and self.fleet.context_length
                sent = sample.generated
                outcome = sample.resize(image_tokens, self.fleet.context_length)
                if not outcome and sample.generated == sent:
                    slot.assign(request_id, pending)
                    return
                slot.replica.cancel([request_id])
                if outcome:
                    self._finish(pending, outcome)
                else:  # the images left no room to think, so resend with the thinking closed
                    self._send([(slot, pending)])

    def _handle_tokens(self, slot: ReplicaSlot, chunks: list[Chunk]) -> None:
        """Append streamed tokens to their traces, and finish or resend samples as needed."""
        slot.last_event_at = self._clock()
        slot.step += max((len(tokens) for _, tokens, ending in chunks if not ending), default=0)
        to_cancel, redirected = [], []
        for request_id, tokens, ending in chunks:
            pending = slot.assigned.get(request_id)
            if pending is None:
                continue
            slot.record_tokens(pending, len(tokens))
            pending.job.source.tokens += len(tokens)
            self._unsaved.add(pending)
            trace = pending.sample.trace
            assert trace is not None
            verdict = trace.extend(tokens, ending)
            if verdict is Verdict.CONTINUE:
                continue
            slot.release(request_id)
            if ending is None:
                to_cancel.append(request_id)
            if verdict is Verdict.REDIRECTED:  # resend to this replica, which has the prefix cached
                redirected.append((slot, pending))
            else:
                slot.samples += 1
                self._finish(pending, pending.sample.conclude())
        if to_cancel and slot.replica:
            slot.replica.cancel(to_cancel)
        self._send(redirected)
        self._drop_poison_samples()

    def _handle_crash(self, slot: ReplicaSlot, crash: events.Died) -> None:
        """Requeue or quarantine a crashed replica's samples, then let the fleet restart it."""
        self._count_time()
        in_flight = [slot.release(request_id) for request_id in list(slot.assigned)]
        poison, free = self._quarantine.triage(slot, in_flight)
        for pending in in_flight:
            pending.sample.interrupt()
        for pending in free:
            self._scheduler.requeue(pending)
        if poison:
            self._quarantine.failed[poison] = SampleFailure(
                "keeps killing the engine", crash.cause, True
            )
            self.fleet.reset_restart_budget(is_new=not self._quarantine.is_known(poison))
        self.fleet.handle_crash(slot, crash)

    def _drop_poison_samples(self) -> None:
        """Drop the samples that keep failing. Their jobs report the error when they end.

        Call this only after another sample has made progress, which shows that the engine works.
        """
        for pending, (symptom, cause, _) in self._quarantine.confirm_poison().items():
            message = f"{pending.name} {symptom}, and is left out:\n{cause}"
            log.error("%s", message)
            pending.job.error = pending.job.error or EngineError(message)
            self._mark_done(pending, 0)

    def _fail_remaining_jobs(self) -> None:
        """Fail the jobs when only failing samples remain, since the engine may be the cause."""
        failed = self._quarantine.failed
        for job in dict.fromkeys(pending.job for pending in failed):
            own = [pending for pending in failed if pending.job is job]
            names = some_of([pending.name for pending in own])
            why = (
                f"The engine failed on every remaining sample ({names}). The cause may be the "
                "engine or these samples"
            )
            self.abandon(job, EngineError(f"{why}:\n{failed[own[-1]].cause}"))

    def _finish(self, pending: PendingSample, outcome: Outcome) -> None:
        try:
            pending.job.source.finish(pending.sample, outcome)
        except StorageError as error:
            self.abandon(pending.job, error)
        else:
            self._mark_done(pending, outcome.output_tokens)

    def _mark_done(self, pending: PendingSample, tokens: int) -> None:
        self._unsaved.discard(pending)
        self._scheduler.backlog.finish(pending, tokens)
        pending.job.remaining -= 1
        if not pending.job.remaining:
            self._close(pending.job)

    def _close(self, job: Job) -> None:
        self._count_time()
        del self._jobs[job]
        if not self._jobs:
            self._scheduler.backlog.clear()
        job.done.set()

    def _save_traces(self) -> None:
        samples, self._unsaved = self._unsaved, set()
        try:
            for pending in samples:
                pending.job.source.save_progress(pending.sample)
            for journal in {job.source.journal for job in self._jobs}:
                if journal:
                    journal.sync()
        except StorageError as error:
            for job in list(self._jobs):
                self.abandon(job, error)

    def _count_time(self) -> None:
        """Add elapsed time to the start-up or generation total.

        Call this just before the pool changes between idle, starting and generating.
        """
        now = self._clock()
        if self._jobs and self.fleet.ready:
            self._generation_seconds += now - self._counted_at
        elif self._jobs:
            self._startup_seconds += now - self._counted_at
        self._counted_at = now
