"""Isolates poison samples: those that crash any replica that runs them."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from opencompass_fastvllm.pool.slot import PendingSample, ReplicaSlot
from opencompass_fastvllm.pool.source import Job

SUSPECT_AFTER_CRASHES = 2
# A suspect is cleared this many tokens past its crash point. That is more than a crashing engine
# can have generated without sending.
TRIAL_TOKENS = 64


class SampleFailure(NamedTuple):
    symptom: str
    cause: str
    crashed: bool = False


class Quarantine:
    """Finds which of a crashed replica's hundreds of samples caused the crash.

    A sample that was in flight during two crashes, or during a stall, is a suspect. Suspects are
    retried in groups that double in size, each until it passes the point it had reached. If a group
    crashes the replica, its members are retried one at a time. A sample that crashes a replica
    alone is recorded in `failed`. The fault may have been temporary, so once another sample makes
    progress it gets one more try before it is dropped.
    """

    def __init__(self) -> None:
        self.slot: ReplicaSlot | None = None  # runs the trial, and takes no new work meanwhile
        self.failed: dict[PendingSample, SampleFailure] = {}
        self._on_trial: list[PendingSample] = []
        self._suspects: deque[PendingSample] = deque()
        self._to_try_alone: deque[PendingSample] = deque()
        self._group_size = 1
        self._retried: set[PendingSample] = set()
        self._poison_prompts: set[str] = set()

    def is_known(self, pending: PendingSample) -> bool:
        """Return whether this sample, or a repeat of it, has already crashed a working replica."""
        return pending in self._retried or pending.sample.key.prompt in self._poison_prompts

    def confirm_poison(self) -> dict[PendingSample, SampleFailure]:
        """Return the samples to drop, now that another sample has made progress."""
        failed, self.failed, confirmed = self.failed, {}, {}
        for pending, failure in failed.items():
            if failure.crashed and not self.is_known(pending):
                self._retried.add(pending)
                self._to_try_alone.append(pending)
                continue
            confirmed[pending] = failure
            if failure.crashed:
                self._poison_prompts.add(pending.sample.key.prompt)
        return confirmed

    def triage(
        self, slot: ReplicaSlot, in_flight: Sequence[PendingSample]
    ) -> tuple[PendingSample | None, list[PendingSample]]:
        """Return the sample that caused a crash, if known, and the samples to requeue."""
        on_trial: list[PendingSample] = []
        if slot is self.slot:
            on_trial = self._not_cleared(in_flight)
            self.slot, self._on_trial, self._group_size = None, [], 1
        poison = on_trial[0] if len(on_trial) == len(in_flight) == 1 else None
        if poison is None:
            self._to_try_alone += on_trial
        to_requeue: list[PendingSample] = []
        already_suspect = set(on_trial)
        for pending in in_flight:
            pending.reached = max(pending.reached, pending.sample.generated)
            if pending not in already_suspect:
                pending.crashes += 1
                suspect = pending.crashes >= SUSPECT_AFTER_CRASHES or slot.stalls
                (self._suspects if suspect else to_requeue).append(pending)
        return poison, to_requeue

    def begin_trial(
        self, slots: Sequence[ReplicaSlot], clear: Callable[[ReplicaSlot], None]
    ) -> list[tuple[ReplicaSlot, PendingSample]]:
        """Return the next suspects to retry and their slot, or nothing while a trial is running."""
        if self.slot and self._not_cleared(list(self.slot.assigned.values())):
            return []
        self.slot, self._on_trial = None, []
        if not (self._suspects or self._to_try_alone):
            self._group_size = 1
            return []
        # Use the replica with the fewest restarts, so that a faulty GPU is not blamed on a sample.
        slot = min(
            (slot for slot in slots if not slot.lost),
            key=lambda slot: (slot.restarts, not slot.capacity),
            default=None,
        )
        if slot is None or not slot.capacity:
            return []
        if self._to_try_alone:
            clear(slot)
            self._on_trial = [self._to_try_alone.popleft()]
        else:
            size = min(self._group_size, len(self._suspects))
            self._on_trial = [self._suspects.popleft() for _ in range(size)]
            self._group_size *= 2
        self.slot = slot
        return [(slot, pending) for pending in self._on_trial]

    def remove(self, job: Job) -> None:
        self.failed = {
            pending: failure for pending, failure in self.failed.items() if pending.job is not job
        }
        self._suspects = deque(pending for pending in self._suspects if pending.job is not job)
        self._to_try_alone = deque(
            pending for pending in self._to_try_alone if pending.job is not job
        )

    def _not_cleared(self, in_flight: Sequence[PendingSample]) -> list[PendingSample]:
        present = set(in_flight)
        return [
            pending
            for pending in self._on_trial
            if pending in present and pending.sample.generated < pending.reached + TRIAL_TOKENS
        ]
