"""vLLM's scheduler in virtual time: first come first served, and preemption by recompute."""

import heapq
import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from opencompass_fastvllm.replicas.protocol import Ready, Streamed

BUNDLE_STEPS = 16


@dataclass(frozen=True)
class StepModel:
    """Seconds, as benchmarks.step_time fits them."""

    fixed: float
    per_kv_token: float
    per_sequence: float
    per_prefill_token: float

    def seconds(self, resident: float, sequences: float) -> float:
        return self.fixed + self.per_kv_token * resident + self.per_sequence * sequences


class Clock:
    def __init__(self) -> None:
        self.now = 0.0
        self._agenda: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (self.now + seconds, next(self._order), action))

    def advance(self) -> None:
        self.now, _, action = heapq.heappop(self._agenda)
        action()


@dataclass
class Sequence:
    id: int
    length: int
    final_length: int


class SimulatedReplica:
    """A prompt's first token encodes the total length of the prompt and its output."""

    def __init__(self, clock: Clock, model: StepModel, capacity: Ready) -> None:
        self.clock, self.model, self.capacity = clock, model, capacity
        self.waiting: deque[Sequence] = deque()
        self.running: list[Sequence] = []
        self._awake = False

    def start(self, emit) -> None:
        self.emit = emit
        emit(self.capacity)

    def submit(self, requests) -> None:
        self.waiting += (
            Sequence(request.id, len(request.tokens), request.tokens[0]) for request in requests
        )
        if not self._awake:
            self._awake = True
            self.clock.after(0, self._run)

    def cancel(self, ids) -> None:
        self.waiting = deque(seq for seq in self.waiting if seq.id not in ids)
        self.running = [seq for seq in self.running if seq.id not in ids]

    def close(self) -> None:
        self.waiting, self.running = deque(), []

    def _run(self) -> None:
        kv, running, waiting = self.capacity.kv_tokens, self.running, self.waiting
        resident = sum(seq.length for seq in running)
        while resident + len(running) > kv:
            waiting.appendleft(running.pop())
            resident -= waiting[0].length
        prefill = 0
        while waiting and len(running) < self.capacity.max_sequences:
            if resident + waiting[0].length + len(running) + 1 > kv:
                break
            running.append(waiting.popleft())
            resident += running[-1].length
            prefill += running[-1].length
        if not running:
            self._awake = False
            return

        until_finish = min(seq.final_length - seq.length for seq in running)
        steps = min(BUNDLE_STEPS, until_finish, (kv - resident) // len(running))
        chunks = []
        for sequence in running:
            sequence.length += steps
            ending = "length" if sequence.length == sequence.final_length else None
            chunks.append((sequence.id, [0] * steps, ending))
        self.running = [seq for seq in running if seq.length < seq.final_length]
        step = self.model.seconds(resident + len(running) * steps / 2, len(running))

        def deliver() -> None:
            self.emit(Streamed(chunks))
            self.clock.after(0, self._run)

        self.clock.after(steps * step + prefill * self.model.per_prefill_token, deliver)
