"""Replicas that follow a script, and a tokenizer whose tokens are bytes."""

import threading
import time
from array import array
from collections import deque

from opencompass_fastvllm.digests import digest_tokens
from opencompass_fastvllm.pool.coordinator import Coordinator
from opencompass_fastvllm.pool.sample import GenerationSpec, Sample
from opencompass_fastvllm.pool.slot import ReplicaSlot
from opencompass_fastvllm.replicas.protocol import Died, Ready, Scored, Sized, Streamed
from opencompass_fastvllm.storage.journal import RecordKey
from opencompass_fastvllm.traces.formats import THINK
from opencompass_fastvllm.traces.lexicon import Lexicon
from opencompass_fastvllm.traces.text import Needles
from opencompass_fastvllm.traces.thinking import Thinking
from opencompass_fastvllm.traces.trace import TraceRules

END = 256


def decode_bytes(ids, *, skip_special_tokens):
    end = b"" if skip_special_tokens else b"<end>"
    return b"".join(end if token == END else bytes([token]) for token in ids).decode(
        errors="replace"
    )


CLOSING = "[up]</think>\n\n"


def thinking(**options):
    return Thinking(THINK, closing=list(CLOSING.encode()), **options)


def generation_spec(cap=1000, stops=(), answer_stops=(), sampling=None, truncate=False, **rules):
    rules.setdefault("thinking", thinking())
    needles = dict(stops=Needles(stops), answer_stops=Needles(answer_stops))
    rules = TraceRules(decode_bytes, Lexicon(decode_bytes), **needles, **rules)
    return GenerationSpec({"temperature": 0, **(sampling or {})}, rules, cap, truncate)


def samples_for(prompts, settings="", **options):
    shared = generation_spec(**options)
    encoded = [array("i", list(prompt.encode())) for prompt in prompts]
    return [
        Sample(RecordKey(str(row), digest_tokens(tokens), settings), tokens, shared, seed=row)
        for row, tokens in enumerate(encoded)
    ]


def count_text(length):
    return "".join(f"{number * 7919 % 10007} " for number in range(length))[:length]


def counting(tokens):
    """Return the rest of the output. The prompt `12=` is answered with `count_text(12)`."""
    length, _, generated = bytes(list(tokens)).decode().partition("=")
    return [*count_text(int(length.split()[-1]))[len(generated) :].encode(), END]


class ScriptedReplica:
    """A replica that advances only on `step`.

    `script(tokens)` returns the rest of an output, including the end token.
    """

    def __init__(self, script=counting, window=4096, kv_tokens=10**7, max_sequences=64, **more):
        self.script = script
        self.capacity = Ready(window, kv_tokens, max_sequences, **more)
        self.requests = []
        self.active = {}
        self.generated = self.most_active = 0
        self.closed = False
        self._lock = threading.RLock()

    def start(self, emit):
        self.emit = emit
        emit(self.capacity)

    def submit(self, requests):
        with self._lock:
            for request in requests:
                limit = request.sampling["max_tokens"]
                assert limit > 0 and len(request.tokens) + limit <= self.capacity.context_length
                self.requests.append(request)
                if request.scored:
                    self.emit(Scored(request.id, -request.scored - sum(request.tokens) / 1e6))
                    continue
                if request.media:
                    self.emit(Sized(request.id, 100 * len(request.media.images)))
                rest = list(self.script(request.tokens))
                self.active[request.id] = rest[:limit], "stop" if len(rest) <= limit else "length"
            self.most_active = max(self.most_active, len(self.active))

    def cancel(self, ids):
        with self._lock:
            for request_id in ids:
                self.active.pop(request_id, None)

    def close(self):
        self.closed = True
        self.active = {}

    def die(self, cause="scripted death"):
        self.close()
        self.emit(Died(cause))

    def step(self, tokens=1):
        with self._lock:
            chunks = []
            for request_id in list(self.active)[: self.capacity.max_sequences]:
                rest, ending = self.active[request_id]
                self.active[request_id] = rest[tokens:], ending
                if len(rest) <= tokens:
                    del self.active[request_id]
                self.generated += len(rest[:tokens])
                chunks.append((request_id, rest[:tokens], ending if len(rest) <= tokens else None))
        if chunks:
            self.emit(Streamed(chunks))


class RunningReplica(ScriptedReplica):
    """A scripted replica that steps on its own thread while `gate(self)` is true."""

    def __init__(self, *args, gate=lambda replica: True, **kwargs):
        super().__init__(*args, **kwargs)
        self.gate = gate

    def start(self, emit):
        super().start(emit)
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self):
        while not self.closed:
            if self.gate(self):
                self.step(tokens=7)
            time.sleep(0.001)


class Bench:
    """A coordinator with scripted replicas and a simulated clock."""

    def __init__(self, replicas=1, build=ScriptedReplica):
        self.now = 0.0
        self.built = []
        self.events = deque()

        def remember():
            self.built.append(build())
            return self.built[-1]

        self.slots = [ReplicaSlot(f"replica-{number}", remember) for number in range(replicas)]
        self.coordinator = Coordinator(self.slots, self.events.append, lambda: self.now)

    def settle(self):
        self.coordinator.dispatch()
        while self.events:
            self.events.popleft()()
            self.coordinator.dispatch()

    def step(self, tokens=1, seconds=1.0):
        self.settle()
        self.now += seconds
        for replica in list(self.built):
            replica.step(tokens)
        self.settle()
        self.coordinator.tick()

    def finish(self, tokens=5):
        for _ in range(100_000):
            if self.coordinator.idle:
                return
            self.step(tokens)
        raise AssertionError("the pool never finished")

    @property
    def generated(self):
        return sum(replica.generated for replica in self.built)
