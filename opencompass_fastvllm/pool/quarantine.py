"""Finds the sample that keeps killing replicas."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from opencompass_fastvllm.pool.slot import PendingSample, ReplicaSlot
from opencompass_fastvllm.pool.source import Job

SUSPECT_AFTER_DEATHS = 2
# More than a dying engine can have generated without sending it.
TRIAL_TOKENS = 64


class Charge(NamedTuple):
    deed: str
    cause: str
    was_fatal: bool = False


class Quarantine:
    """Hundreds of samples are aboard when a replica dies, and at most a few are to blame.

    Those that were aboard twice, or at a stall, go back in groups that double in size, each until
    it is past the point where it stood. If a group kills a replica, its members are tried one at
    a time. One that kills a replica alone is accused. If another then gets on, the fault may have
    passed, so it is tried once more before it is left out.
    """

    def __init__(self) -> None:
        self.lane: ReplicaSlot | None = None  # it takes no other work during a trial
        self.accused: dict[PendingSample, Charge] = {}
        self._on_trial: list[PendingSample] = []
        self._suspects: deque[PendingSample] = deque()
        self._to_try_alone: deque[PendingSample] = deque()
        self._group_size = 1
        self._retried: set[PendingSample] = set()
        self._fatal_prompts: set[str] = set()

    def is_known(self, ticket: PendingSample) -> bool:
        """Whether it, or a repeat of it, has killed a replica that others worked on."""
        return ticket in self._retried or ticket.sample.key.prompt in self._fatal_prompts

    def verdicts(self) -> dict[PendingSample, Charge]:
        """Those to leave out, now that another sample has made progress."""
        accused, self.accused, guilty = self.accused, {}, {}
        for ticket, charge in accused.items():
            if charge.was_fatal and not self.is_known(ticket):
                self._retried.add(ticket)
                self._to_try_alone.append(ticket)
                continue
            guilty[ticket] = charge
            if charge.was_fatal:
                self._fatal_prompts.add(ticket.sample.key.prompt)
        return guilty

    def sort_out(
        self, lane: ReplicaSlot, aboard: Sequence[PendingSample]
    ) -> tuple[PendingSample | None, list[PendingSample]]:
        """The one to accuse, if it is known, and those that may go on at once."""
        accused: list[PendingSample] = []
        if lane is self.lane:
            accused = self._unproven(aboard)
            self.lane, self._on_trial, self._group_size = None, [], 1
        culprit = accused[0] if len(accused) == len(aboard) == 1 else None
        if culprit is None:
            self._to_try_alone += accused
        free: list[PendingSample] = []
        known = set(accused)
        for ticket in aboard:
            ticket.reached = max(ticket.reached, ticket.sample.generated)
            if ticket not in known:
                ticket.deaths += 1
                suspect = ticket.deaths >= SUSPECT_AFTER_DEATHS or lane.silences
                (self._suspects if suspect else free).append(ticket)
        return culprit, free

    def begin_trial(
        self, lanes: Sequence[ReplicaSlot], clear: Callable[[ReplicaSlot], None]
    ) -> list[tuple[ReplicaSlot, PendingSample]]:
        if self.lane and self._unproven(list(self.lane.tickets.values())):
            return []
        self.lane, self._on_trial = None, []
        if not (self._suspects or self._to_try_alone):
            self._group_size = 1
            return []
        # On the replica that has died least, so that a bad GPU convicts nobody.
        lane = min(
            (lane for lane in lanes if not lane.lost),
            key=lambda lane: (lane.restarts, not lane.capacity),
            default=None,
        )
        if lane is None or not lane.capacity:
            return []
        if self._to_try_alone:
            clear(lane)
            self._on_trial = [self._to_try_alone.popleft()]
        else:
            size = min(self._group_size, len(self._suspects))
            self._on_trial = [self._suspects.popleft() for _ in range(size)]
            self._group_size *= 2
        self.lane = lane
        return [(lane, ticket) for ticket in self._on_trial]

    def remove(self, job: Job) -> None:
        self.accused = {it: charge for it, charge in self.accused.items() if it.job is not job}
        self._suspects = deque(it for it in self._suspects if it.job is not job)
        self._to_try_alone = deque(it for it in self._to_try_alone if it.job is not job)

    def _unproven(self, aboard: Sequence[PendingSample]) -> list[PendingSample]:
        present = set(aboard)
        return [
            ticket
            for ticket in self._on_trial
            if ticket in present and ticket.sample.generated < ticket.reached + TRIAL_TOKENS
        ]
