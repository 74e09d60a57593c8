"""Starts replicas, restarts them after a crash or a stall, and gives up on hopeless ones."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence

from opencompass_fastvllm.errors import EngineError, FastVLLMError
from opencompass_fastvllm.pool.slot import ReplicaSlot
from opencompass_fastvllm.pool.status import ReplicaStatus
from opencompass_fastvllm.replicas.faults import Fault
from opencompass_fastvllm.replicas.protocol import Died, Event, Measured, Ready, Replica

log = logging.getLogger(__name__)

MAX_RESTARTS = 4
MAX_POISON_PROMPTS = 8
STALL_SECONDS = 600.0
# After a stall a replica gets only a few samples, so its first token should come sooner.
STALL_AGAIN_SECONDS = 120.0
MAX_STALLS = 3
# Work is reserved for replicas that are still starting, until this long after the first is ready.
STRAGGLER_SECONDS = 60.0
UNLIMITED = 1 << 40

Listener = Callable[[ReplicaSlot, Replica, Event], None]


class Fleet:
    def __init__(
        self, slots: Sequence[ReplicaSlot], listener: Listener, clock: Callable[[], float]
    ):
        self.slots = slots
        self.context_length: int | None = None
        self.failure: EngineError | None = None
        self._listener = listener
        self._clock = clock
        self._first_ready_at = 0.0
        self._poison_prompts = 0
        self._closers: list[threading.Thread] = []

    @property
    def ready(self) -> list[ReplicaSlot]:
        return [slot for slot in self.slots if slot.capacity]

    @property
    def expected_replicas(self) -> int:
        """The number of replicas that are ready or should be soon."""
        if self._clock() - self._first_ready_at > STRAGGLER_SECONDS:
            return len(self.ready)
        return sum(bool(slot.capacity) or not (slot.lost or slot.restarts) for slot in self.slots)

    def start(self) -> None:
        for slot in self.slots:
            may_start = slot.after is None or slot.after.capacity or slot.after.lost
            if slot.replica is None and not slot.lost and may_start:
                self._start(slot)

    def admit(self, slot: ReplicaSlot, capacity: Ready) -> None:
        """Put a replica that has finished loading into service, if it matches the others."""
        now = self._clock()
        try:
            slot.verify()
        except FastVLLMError as error:
            self._give_up(slot, f"cannot be used: {error}")
            return
        if self.context_length is None:
            self.context_length, self._first_ready_at = capacity.context_length, now
        if capacity.context_length < self.context_length:
            cause = (
                f"its context length is {capacity.context_length}, "
                f"and the other replicas have {self.context_length}"
            )
            self._give_up(slot, f"did not start:\n{cause}. Set model_kwargs max_model_len.")
            return
        slot.capacity, slot.last_event_at = capacity, now
        slot.kv_tokens, slot.footprint = capacity.kv_tokens or UNLIMITED, capacity.footprint
        slot.startup_seconds = now - slot.started_at
        self.start()

    def handle_crash(self, slot: ReplicaSlot, crash: Died) -> None:
        """Restart a crashed replica, or give up on it.

        A replica that never became ready would fail the same way again, so it is restarted only if
        its settings will change or its port was taken.
        """
        cause, port_taken = crash.cause, crash.fault is Fault.PORT_TAKEN
        if slot.retune_after_crash(crash, slot.capacity is not None) and slot.capacity is None:
            self._close_replica(slot)
            self._start(slot)
        elif slot.capacity is None and not slot.restarts and not port_taken:
            self._give_up(slot, f"did not start:\n{cause}")
        elif crash.final:
            self._give_up(slot, f"is lost:\n{cause}")
        elif slot.stalls == MAX_STALLS:
            self._give_up(slot, f"takes requests and answers none, whatever the prompt:\n{cause}")
        elif slot.restarts - slot.excused_restarts == MAX_RESTARTS:
            self._give_up(slot, f"died {slot.restarts + 1} times. The last cause:\n{cause}")
        else:
            self._close_replica(slot)
            slot.restarts += 1
            # OpenCompass's logger drops repeated warnings, so the restart number makes each unique.
            log.warning(
                "%s died and is restarting (restart %d). Its samples will continue.\n%s",
                *(slot.name, slot.restarts, cause),
            )
            self._start(slot, after=f"died:\n{cause}\nIt ")

    def reset_restart_budget(self, is_new: bool) -> None:
        """Stop counting past crashes against the restart limit, because a prompt caused them.

        This applies to at most MAX_POISON_PROMPTS prompts, so an engine that crashes on every
        prompt still reaches the limit.
        """
        self._poison_prompts += is_new
        if self._poison_prompts <= MAX_POISON_PROMPTS:
            for slot in self.slots:
                slot.excused_restarts = slot.restarts

    def stalled(self) -> Iterator[tuple[ReplicaSlot, Died]]:
        """Yield each busy replica that has sent nothing for too long, with a crash event for it."""
        for slot in self.slots:
            timeout = STALL_AGAIN_SECONDS if slot.stalls else STALL_SECONDS
            if slot.assigned and self._clock() - slot.last_event_at > timeout:
                slot.stalls += 1
                yield slot, Died(f"it sent no token for {timeout:.0f} s")

    def close(self) -> None:
        for slot in self.slots:
            self._close_replica(slot)
        for closer in self._closers:
            closer.join()

    def status(self) -> tuple[ReplicaStatus, ...]:
        return tuple(map(_status, self.slots))

    def _start(self, slot: ReplicaSlot, after: str = "") -> None:
        slot.started_at, slot.measured = self._clock(), Measured()
        try:
            slot.verify()
            replica = slot.replica = slot.build()
        except FastVLLMError as error:
            self._give_up(slot, f"{after}cannot start: {error}")
            return
        replica.start(lambda event: self._listener(slot, replica, event))

    def _close_replica(self, slot: ReplicaSlot) -> None:
        replica, slot.replica, slot.capacity = slot.replica, None, None
        if replica is None:
            return
        closer = threading.Thread(target=replica.close, daemon=True)
        try:
            closer.start()
        except RuntimeError:  # Python is exiting, and refuses new threads
            replica.close()
        else:
            self._closers.append(closer)

    def _give_up(self, slot: ReplicaSlot, what: str) -> None:
        self._close_replica(slot)
        slot.lost = True
        if all(other.lost for other in self.slots):
            self.failure = EngineError(f"No vLLM engine is left: {slot.name} {what}")
        else:
            log.warning("The run continues without %s, which %s", slot.name, what)
            self.start()


def _status(slot: ReplicaSlot) -> ReplicaStatus:
    running = slot.running()
    return ReplicaStatus(
        name=slot.name,
        ready=slot.capacity is not None,
        samples=slot.samples,
        tokens=slot.tokens,
        running=len(running),
        kv_tokens=slot.capacity.kv_tokens if slot.capacity else slot.kv_tokens % UNLIMITED,
        kv_used=slot.kv_used(running),
        startup_seconds=slot.startup_seconds,
        restarts=slot.restarts,
        measured=slot.measured,
        self_tests=tuple(slot.self_tests),
    )
