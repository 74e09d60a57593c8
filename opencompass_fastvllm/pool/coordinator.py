"""Carries samples through replicas. With no thread or clock of its own, it can be simulated."""

import contextlib
import itertools
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from opencompass_fastvllm.errors import EngineError, StorageError, some_of
from opencompass_fastvllm.pool.fleet import Fleet
from opencompass_fastvllm.pool.quarantine import Charge, Quarantine
from opencompass_fastvllm.pool.rebalance import recalls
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
MOST_SETBACKS = 8

Defer = Callable[[Callable[[], None]], None]


class Coordinator:
    """Not thread-safe: `defer` must bring replicas' events to the thread that calls the rest."""

    def __init__(
        self, lanes: Sequence[ReplicaSlot], defer: Defer, clock: Callable[[], float]
    ) -> None:
        self.fleet = Fleet(lanes, lambda *event: defer(partial(self._handle, *event)), clock)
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
        job.source.submitted += job.remaining
        self._scheduler.backlog.add(job)
        self.fleet.start()

    def abandon(self, job: Job, error: BaseException) -> None:
        """End a job early, and save how far its samples got."""
        if job not in self._jobs:
            return
        self._scheduler.remove(job)
        self._quarantine.remove(job)
        self._unsaved = {ticket for ticket in self._unsaved if ticket.job is not job}
        for lane in self.fleet.lanes:
            self._withdraw(lane, [key for key, it in lane.tickets.items() if it.job is job])
        with contextlib.suppress(StorageError):  # `error` is the cause that the user needs
            for sample in job.samples:
                job.source.save_progress(sample)
        # A sample that was left out is still worth naming.
        job.error = EngineError(f"{error}\n{job.error}") if job.error else error
        self._close(job)

    def abort(self, source: Source, error: BaseException) -> None:
        """End one dataset's jobs, present and future."""
        source.failure = error
        for job in [job for job in self._jobs if job.source is source]:
            self.abandon(job, error)

    def fail(self, error: BaseException) -> None:
        """End every job, present and future."""
        self._failure = self._failure or error
        for job in list(self._jobs):
            self.abandon(job, error)

    def dispatch(self) -> None:
        """Hand out work. Call it after each round of events."""
        if self.fleet.failure:
            self.fail(self.fleet.failure)
        if 0 < len(self._quarantine.accused) == self._scheduler.backlog.unfinished:
            self._end_without_a_verdict()
        self._send(self._quarantine.begin_trial(self.fleet.lanes, self._recall))
        if lanes := self._open_lanes():
            self._send(self._scheduler.admissions(lanes, self.fleet.sharers))

    def tick(self) -> None:
        """Call it about twice a second."""
        for lane, death in self.fleet.stalls():
            self._lose(lane, death)
        self._scheduler.backlog.reorder()
        for lane, ids in recalls(self._open_lanes(), self._scheduler.anything_waiting):
            self._recall(lane, ids)
        if self._clock() - self._saved_at >= SAVE_SECONDS:
            self._saved_at = self._clock()
            self._save_traces()

    def status(self) -> Status:
        self._count_time()
        seconds = self._startup_seconds, self._generation_seconds
        return Status(self.fleet.status(), self.fleet.window, *seconds)

    def _open_lanes(self) -> list[ReplicaSlot]:
        return [lane for lane in self.fleet.ready if lane is not self._quarantine.lane]

    def _send(self, placements: Iterable[tuple[ReplicaSlot, PendingSample]]) -> None:
        requests: dict[ReplicaSlot, list[Request]] = defaultdict(list)
        for lane, ticket in placements:
            assert self.fleet.window is not None
            sample = ticket.sample
            if ticket.job not in self._jobs:
                continue
            if sample.trace is None and (outcome := sample.open(self.fleet.window)):
                self._finish(ticket, outcome)
                continue
            if not lane.tickets:
                lane.heard_at = self._clock()  # it was not stalled while it had nothing to do
            request = sample.request(next(self._request_ids))
            lane.hold(request.id, ticket)
            requests[lane].append(request)
        for lane, batch in requests.items():
            assert lane.replica is not None
            lane.replica.submit([request for request in batch if request.id in lane.tickets])

    def _recall(self, lane: ReplicaSlot, ids: list[int] | None = None) -> None:
        for ticket in self._withdraw(lane, list(lane.tickets) if ids is None else ids):
            ticket.sample.interrupt()
            self._scheduler.park(ticket)

    def _withdraw(self, lane: ReplicaSlot, ids: list[int]) -> list[PendingSample]:
        if ids and lane.replica:
            lane.replica.cancel(ids)
        return [lane.release(request_id) for request_id in ids]

    def _handle(self, lane: ReplicaSlot, replica: Replica, event: Event) -> None:
        if lane.replica is not replica:
            return
        match event:
            case events.Streamed(chunks):
                self._absorb(lane, chunks)
            case events.Ready():
                self._count_time()
                self.fleet.admit(lane, event)
            case events.Measured():
                lane.measured = event
            case events.SelfTest():
                lane.self_tests.append(event)
            case events.Resized(size):
                lane.capacity = lane.capacity and replace(lane.capacity, max_sequences=size)
            case events.Died():
                self._lose(lane, event)
            case _ if event.id in lane.tickets:
                lane.heard_at = self._clock()
                self._handle_news(lane, lane.release(event.id), event)

    def _handle_news(self, lane: ReplicaSlot, ticket: PendingSample, event: Event) -> None:
        sample = ticket.sample
        match event:
            case events.Scored(_, logprob):
                lane.samples, lane.silences = lane.samples + 1, 0
                self._finish(ticket, sample.conclude_scoring(logprob))
                self._convict()
            case events.Rejected(_, reason, problem):
                self._finish(ticket, sample.reject(reason, problem))
            case events.Refused(_, reason):
                self.abandon(ticket.job, EngineError(f"vLLM refused {ticket.name}: {reason}"))
            case events.Interrupted(_, cause, its_fault):
                starts_again = sample.generated > 0 and not sample.continuable
                ticket.setbacks += its_fault or starts_again
                sample.interrupt()
                if ticket.setbacks < MOST_SETBACKS:
                    self._scheduler.park(ticket)
                else:
                    self._quarantine.accused[ticket] = Charge("keeps failing", cause)
            case events.Sized(request_id, image_tokens):
                assert lane.replica and self.fleet.window
                sent = sample.generated
                outcome = sample.resize(image_tokens, self.fleet.window)
                if not outcome and sample.generated == sent:
                    lane.hold(request_id, ticket)
                    return
                lane.replica.cancel([request_id])
                if outcome:
                    self._finish(ticket, outcome)
                else:  # there is no room left to think
                    self._send([(lane, ticket)])

    def _absorb(self, lane: ReplicaSlot, chunks: list[Chunk]) -> None:
        lane.heard_at = self._clock()
        lane.step += max((len(tokens) for _, tokens, ending in chunks if not ending), default=0)
        unwanted, redirected = [], []
        for request_id, tokens, ending in chunks:
            ticket = lane.tickets.get(request_id)
            if ticket is None:
                continue
            lane.hear(ticket, len(tokens))
            ticket.job.source.tokens += len(tokens)
            self._unsaved.add(ticket)
            trace = ticket.sample.trace
            assert trace is not None
            verdict = trace.extend(tokens, ending)
            if verdict is Verdict.CONTINUE:
                continue
            lane.release(request_id)
            if ending is None:
                unwanted.append(request_id)
            if verdict is Verdict.REDIRECTED:  # on this replica, which has its prefix cached
                redirected.append((lane, ticket))
            else:
                lane.samples += 1
                self._finish(ticket, ticket.sample.conclude())
        if unwanted and lane.replica:
            lane.replica.cancel(unwanted)
        self._send(redirected)
        self._convict()

    def _lose(self, lane: ReplicaSlot, death: events.Died) -> None:
        self._count_time()
        aboard = [lane.release(request_id) for request_id in list(lane.tickets)]
        culprit, free = self._quarantine.sort_out(lane, aboard)
        for ticket in aboard:
            ticket.sample.interrupt()
        for ticket in free:
            self._scheduler.park(ticket)
        if culprit:
            self._quarantine.accused[culprit] = Charge(
                "keeps killing the engine", death.cause, True
            )
            self.fleet.forgive(is_new=not self._quarantine.is_known(culprit))
        self.fleet.bury(lane, death)

    def _convict(self) -> None:
        """Another sample has made progress, so the engine works. Their jobs fail at the end."""
        for ticket, (deed, cause, _) in self._quarantine.verdicts().items():
            message = f"{ticket.name} {deed}, and is left out:\n{cause}"
            log.error("%s", message)
            ticket.job.error = ticket.job.error or EngineError(message)
            self._strike_off(ticket, 0)

    def _end_without_a_verdict(self) -> None:
        accused = self._quarantine.accused
        for job in dict.fromkeys(ticket.job for ticket in accused):
            own = [ticket for ticket in accused if ticket.job is job]
            names = some_of([ticket.name for ticket in own])
            why = f"The engine failed on all that is left ({names}), so either may be at fault"
            self.abandon(job, EngineError(f"{why}:\n{accused[own[-1]].cause}"))

    def _finish(self, ticket: PendingSample, outcome: Outcome) -> None:
        try:
            ticket.job.source.finish(ticket.sample, outcome)
        except StorageError as error:
            self.abandon(ticket.job, error)
        else:
            self._strike_off(ticket, outcome.output_tokens)

    def _strike_off(self, ticket: PendingSample, tokens: int) -> None:
        self._unsaved.discard(ticket)
        self._scheduler.backlog.finish(ticket, tokens)
        ticket.job.remaining -= 1
        if not ticket.job.remaining:
            self._close(ticket.job)

    def _close(self, job: Job) -> None:
        self._count_time()
        del self._jobs[job]
        if not self._jobs:
            self._scheduler.backlog.forget()
        job.done.set()

    def _save_traces(self) -> None:
        tickets, self._unsaved = self._unsaved, set()
        try:
            for ticket in tickets:
                ticket.job.source.save_progress(ticket.sample)
            for journal in {job.source.journal for job in self._jobs}:
                if journal:
                    journal.sync()
        except StorageError as error:
            for job in list(self._jobs):
                self.abandon(job, error)

    def _count_time(self) -> None:
        """Call it just before the pool changes between idle, starting and generating."""
        now = self._clock()
        if self._jobs and self.fleet.ready:
            self._generation_seconds += now - self._counted_at
        elif self._jobs:
            self._startup_seconds += now - self._counted_at
        self._counted_at = now
