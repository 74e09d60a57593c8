"""Which waiting sample goes to which replica, and when.

Samples bind late. Short prompts all fit at first, so a replica is filled by projected KV use,
and whatever its engine leaves waiting comes back here to start wherever there is room.
"""

import itertools
import math
from bisect import insort
from collections.abc import Iterator, Sequence

from opencompass_fastvllm.pool.ordering import Backlog
from opencompass_fastvllm.pool.slot import PendingSample, ReplicaSlot
from opencompass_fastvllm.pool.source import Job

# How many of the parked samples are tried for a gap before a new one gets it.
PARKED_TRIED = 64
# Decoded images are large. This many keep a replica busy for a second or two.
IMAGES_AHEAD = 128


class Scheduler:
    def __init__(self) -> None:
        self.backlog = Backlog()
        self._parked: list[PendingSample] = []  # started once, and now on no replica
        self._ranks = itertools.count(1)

    @property
    def anything_waiting(self) -> bool:
        return bool(self._parked or self.backlog.peek())

    def park(self, ticket: PendingSample) -> None:
        insort(self._parked, ticket, key=lambda it: it.rank)

    def remove(self, job: Job) -> None:
        self.backlog.remove(job)
        self._parked = [ticket for ticket in self._parked if ticket.job is not job]

    def admissions(
        self, lanes: Sequence[ReplicaSlot], sharers: int
    ) -> Iterator[tuple[ReplicaSlot, PendingSample]]:
        """The caller places each ticket before it asks for the next.

        `sharers` also counts replicas that are about to start, whose share is kept for them.
        """
        if not self.anything_waiting:
            return
        share = math.ceil(self.backlog.unfinished / sharers) if sharers > len(lanes) else math.inf
        for ticket in self._parked[:PARKED_TRIED]:
            if ticket.job.done.is_set():
                continue
            if lane := self._choose(ticket, lanes, share):
                self._parked.remove(ticket)
                yield lane, ticket
        while (fresh := self.backlog.peek()) and (lane := self._choose(fresh, lanes, share)):
            self.backlog.pop()
            fresh.rank = next(self._ranks)
            yield lane, fresh

    def _choose(
        self, ticket: PendingSample, lanes: Sequence[ReplicaSlot], share: float
    ) -> ReplicaSlot | None:
        roomy = [lane for lane in lanes if len(lane.tickets) < share and _has_room(lane, ticket)]
        if ticket.prefix:
            # Together, but no replica takes more than its part of a dataset for that reason.
            part = self.backlog.family_of(ticket).unfinished / max(1, len(lanes))
            roomy = [it for it in roomy if 0 < it.prefixes[ticket.prefix] < part] or roomy
        return min(roomy, key=_load, default=None)


def _load(lane: ReplicaSlot) -> tuple[bool, float]:
    assert lane.capacity is not None
    return len(lane.tickets) >= lane.capacity.max_sequences, lane.projected / lane.kv_tokens


def _has_room(lane: ReplicaSlot, ticket: PendingSample) -> bool:
    assert lane.capacity is not None
    if ticket.sample.media and lane.images_ahead >= IMAGES_AHEAD:
        return False
    # Twice what can run, so that the engine never waits for a refill.
    if len(lane.tickets) >= 2 * lane.capacity.max_sequences:
        return False
    return not lane.tickets or lane.projected + lane.cost(ticket) <= lane.kv_tokens
