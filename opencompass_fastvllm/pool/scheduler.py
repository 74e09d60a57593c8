"""Decides which waiting sample goes to which replica, and when.

A sample is assigned as late as possible. Short prompts all fit at first and then grow, so a replica
is filled by projected KV cache use. Samples that its engine leaves waiting are requeued here, and
start wherever there is room.
"""

import itertools
import math
from bisect import insort
from collections.abc import Iterator, Sequence

from opencompass_fastvllm.pool.ordering import Backlog
from opencompass_fastvllm.pool.slot import PendingSample, ReplicaSlot
from opencompass_fastvllm.pool.source import Job

# How many requeued samples are offered free room before new samples are.
REQUEUED_TRIED = 64
# Decoded images take much memory. This many keep a replica busy for a second or two.
MAX_QUEUED_IMAGES = 128


class Scheduler:
    def __init__(self) -> None:
        self.backlog = Backlog()
        self._requeued: list[PendingSample] = []  # started earlier, and now on no replica
        self._ranks = itertools.count(1)

    @property
    def anything_waiting(self) -> bool:
        return bool(self._requeued or self.backlog.peek())

    def requeue(self, pending: PendingSample) -> None:
        insort(self._requeued, pending, key=lambda other: other.rank)

    def remove(self, job: Job) -> None:
        self.backlog.remove(job)
        self._requeued = [pending for pending in self._requeued if pending.job is not job]

    def admissions(
        self, slots: Sequence[ReplicaSlot], expected_replicas: int
    ) -> Iterator[tuple[ReplicaSlot, PendingSample]]:
        """Yield waiting samples, each with the slot that should run it.

        The caller must assign each sample before it asks for the next. `expected_replicas` includes
        replicas that are still starting, so that a share of the work is reserved for them.
        """
        if not self.anything_waiting:
            return
        share = (
            math.ceil(self.backlog.unfinished / expected_replicas)
            if expected_replicas > len(slots)
            else math.inf
        )
        for pending in self._requeued[:REQUEUED_TRIED]:
            if pending.job.done.is_set():
                continue
            if slot := self._choose(pending, slots, share):
                self._requeued.remove(pending)
                yield slot, pending
        while (new := self.backlog.peek()) and (slot := self._choose(new, slots, share)):
            self.backlog.pop()
            new.rank = next(self._ranks)
            yield slot, new

    def _choose(
        self, pending: PendingSample, slots: Sequence[ReplicaSlot], share: float
    ) -> ReplicaSlot | None:
        group = self.backlog.group_of(pending)
        pending.typical_length = group.mean_finished_length
        candidates = [
            slot for slot in slots if len(slot.assigned) < share and _has_room(slot, pending)
        ]
        if pending.prefix:
            # Prefer a replica that has this prefix cached, up to its fair share of the dataset.
            part = group.unfinished / max(1, len(slots))
            candidates = [
                other for other in candidates if 0 < other.prefixes[pending.prefix] < part
            ] or candidates
        return min(candidates, key=_load, default=None)


def _load(slot: ReplicaSlot) -> tuple[bool, float]:
    assert slot.capacity is not None
    return len(slot.assigned) >= slot.capacity.max_sequences, slot.projected / slot.kv_tokens


def _has_room(slot: ReplicaSlot, pending: PendingSample) -> bool:
    assert slot.capacity is not None
    if pending.sample.media and slot.queued_images >= MAX_QUEUED_IMAGES:
        return False
    # Twice what can run, so that the engine never waits for a refill.
    if len(slot.assigned) >= 2 * slot.capacity.max_sequences:
        return False
    return not slot.assigned or slot.projected + slot.cost(pending) <= slot.kv_tokens
