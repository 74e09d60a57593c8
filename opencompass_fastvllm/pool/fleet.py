"""The replicas' lives: starting them, starting them again, and giving up on them."""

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
MOST_CULPRITS = 8
STALL_SECONDS = 600.0
# After a stall a replica is given few samples, so its first token has no reason to be slow.
STALL_AGAIN_SECONDS = 120.0
MOST_SILENCES = 3
# Replicas start together. One that is this far behind the first has no share kept for it.
STRAGGLER_SECONDS = 60.0
UNLIMITED = 1 << 40

Listener = Callable[[ReplicaSlot, Replica, Event], None]


class Fleet:
    def __init__(
        self, lanes: Sequence[ReplicaSlot], listener: Listener, clock: Callable[[], float]
    ):
        self.lanes = lanes
        self.window: int | None = None
        self.failure: EngineError | None = None
        self._listener = listener
        self._clock = clock
        self._first_ready_at = 0.0
        self._culprits = 0
        self._closers: list[threading.Thread] = []

    @property
    def ready(self) -> list[ReplicaSlot]:
        return [lane for lane in self.lanes if lane.capacity]

    @property
    def sharers(self) -> int:
        if self._clock() - self._first_ready_at > STRAGGLER_SECONDS:
            return len(self.ready)
        return sum(bool(lane.capacity) or not (lane.lost or lane.restarts) for lane in self.lanes)

    def start(self) -> None:
        for lane in self.lanes:
            its_turn = lane.after is None or lane.after.capacity or lane.after.lost
            if lane.replica is None and not lane.lost and its_turn:
                self._start(lane)

    def admit(self, lane: ReplicaSlot, capacity: Ready) -> None:
        now = self._clock()
        try:
            lane.verify()
        except FastVLLMError as error:
            self._give_up(lane, f"cannot be used: {error}")
            return
        if self.window is None:
            self.window, self._first_ready_at = capacity.window, now
        if capacity.window < self.window:
            cause = f"its window is {capacity.window}, and another's is {self.window}"
            self._give_up(lane, f"did not start:\n{cause}. Set model_kwargs max_model_len.")
            return
        lane.capacity, lane.heard_at = capacity, now
        lane.kv_tokens, lane.footprint = capacity.kv_tokens or UNLIMITED, capacity.footprint
        lane.startup_seconds = now - lane.started_at
        self.start()

    def bury(self, lane: ReplicaSlot, death: Died) -> None:
        """A replica that had worked is started again. One that never did would fail again."""
        cause, lost_its_port = death.cause, death.fault is Fault.PORT_TAKEN
        if lane.has_remedy(death, lane.capacity is not None) and lane.capacity is None:
            self._retire(lane)
            self._start(lane)
        elif lane.capacity is None and not lane.restarts and not lost_its_port:
            self._give_up(lane, f"did not start:\n{cause}")
        elif death.final:
            self._give_up(lane, f"is lost:\n{cause}")
        elif lane.silences == MOST_SILENCES:
            self._give_up(
                lane, f"takes requests and answers none, whichever rows it gets:\n{cause}"
            )
        elif lane.restarts - lane.forgiven == MAX_RESTARTS:
            self._give_up(lane, f"died {lane.restarts + 1} times. The last cause:\n{cause}")
        else:
            self._retire(lane)
            lane.restarts += 1
            # With its number, since OpenCompass's logger drops a warning that it has seen.
            log.warning(
                "%s died, and starts again (restart %d). Its samples go on.\n%s",
                *(lane.name, lane.restarts, cause),
            )
            self._start(lane, after=f"died:\n{cause}\nIt ")

    def forgive(self, is_new: bool) -> None:
        """The deaths so far were a sample's fault. An engine that dies of everything runs out."""
        self._culprits += is_new
        if self._culprits <= MOST_CULPRITS:
            for lane in self.lanes:
                lane.forgiven = lane.restarts

    def stalls(self) -> Iterator[tuple[ReplicaSlot, Died]]:
        for lane in self.lanes:
            patience = STALL_AGAIN_SECONDS if lane.silences else STALL_SECONDS
            if lane.tickets and self._clock() - lane.heard_at > patience:
                lane.silences += 1
                yield lane, Died(f"it sent no token for {patience:.0f} s")

    def close(self) -> None:
        for lane in self.lanes:
            self._retire(lane)
        for closer in self._closers:
            closer.join()

    def status(self) -> tuple[ReplicaStatus, ...]:
        return tuple(map(_status, self.lanes))

    def _start(self, lane: ReplicaSlot, after: str = "") -> None:
        lane.started_at, lane.measured = self._clock(), Measured()
        try:
            lane.verify()
            replica = lane.replica = lane.build()
        except FastVLLMError as error:
            self._give_up(lane, f"{after}cannot start: {error}")
            return
        replica.start(lambda event: self._listener(lane, replica, event))

    def _retire(self, lane: ReplicaSlot) -> None:
        replica, lane.replica, lane.capacity = lane.replica, None, None
        if replica is None:
            return
        closer = threading.Thread(target=replica.close, daemon=True)
        try:
            closer.start()
        except RuntimeError:  # Python is exiting, and starts no more threads
            replica.close()
        else:
            self._closers.append(closer)

    def _give_up(self, lane: ReplicaSlot, what: str) -> None:
        self._retire(lane)
        lane.lost = True
        if all(other.lost for other in self.lanes):
            self.failure = EngineError(f"No vLLM engine is left: {lane.name} {what}")
        else:
            log.warning("The run goes on without %s, which %s", lane.name, what)
            self.start()


def _status(lane: ReplicaSlot) -> ReplicaStatus:
    running = lane.running()
    return ReplicaStatus(
        name=lane.name,
        ready=lane.capacity is not None,
        samples=lane.samples,
        tokens=lane.tokens,
        running=len(running),
        kv_tokens=lane.capacity.kv_tokens if lane.capacity else lane.kv_tokens % UNLIMITED,
        kv_used=lane.kv_used(running),
        startup_seconds=lane.startup_seconds,
        restarts=lane.restarts,
        measured=lane.measured,
        self_tests=tuple(lane.self_tests),
    )
