"""The pool's bookkeeping for one replica and for each sample assigned to it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from opencompass_fastvllm.footprint import Footprint
from opencompass_fastvllm.pool.prefixes import Prefix
from opencompass_fastvllm.pool.sample import Sample
from opencompass_fastvllm.pool.source import Job
from opencompass_fastvllm.replicas.protocol import Died, Measured, Ready, Replica, SelfTest

# KV cache is reserved this far ahead of a sample. Less causes preemption; more leaves cache idle.
LOOKAHEAD_TOKENS = 512
# Long outputs seldom end and free their cache, so they reserve this share of their typical length.
LOOKAHEAD_SHARE = 1 / 8
# In a small cache, the reserve is at most 1/LOOKAHEAD_PART of it, or samples that fit would wait.
LOOKAHEAD_PART = 128
# A sample that sent nothing while its replica ran this many steps is waiting or preempted.
WAITING_AFTER_STEPS = 48


@dataclass(eq=False, slots=True)
class PendingSample:
    """An unfinished sample, with its scheduling state."""

    sample: Sample
    job: Job
    prefix: Prefix | None = None
    rank: int = 0  # the order in which samples first started
    typical_length: float = 0  # of its dataset's finished outputs, when it was last assigned
    reach: int = 0  # its current length plus the lookahead
    headroom: int = 0  # how much further `reach` can grow
    projected: int = 0  # its KV tokens at `reach`, without its shared prefix
    last_token_step: int = 0
    streaming: bool = False  # whether the current request has sent a token
    crashes: int = 0  # replica crashes while it was in flight
    retries: int = 0  # failed requests since it last made progress
    reached: int = 0  # the most tokens it had generated at any crash

    @property
    def name(self) -> str:
        return f"row {self.sample.key.row} of {self.job.source.name}"

    @property
    def unstarted_images(self) -> int:
        media = self.sample.media
        return len(media.images) if media and not self.streaming else 0

    @property
    def growth(self) -> int:
        """The most tokens that the sample can still generate."""
        sample = self.sample
        limit = sample.trace.limit if sample.trace else sample.generation.output_limit or 1 << 30
        return max(0, limit - sample.generated)


@dataclass(eq=False)
class ReplicaSlot:
    """The state of one replica's position in the pool, which lasts across restarts."""

    name: str
    build: Callable[[], Replica]
    # Raises if the model's files have changed since the other replicas loaded them.
    verify: Callable[[], None] = lambda: None
    # Replicas on one GPU start in turn, because each measures that GPU's free memory.
    after: "ReplicaSlot | None" = None
    # Takes a crash and whether the replica was ready. Returns whether its settings will change.
    retune_after_crash: Callable[[Died, bool], bool] = lambda crash, started: False
    replica: Replica | None = None
    capacity: Ready | None = None
    measured: Measured = field(default_factory=Measured)
    self_tests: list[SelfTest] = field(default_factory=list)  # one for each start that had one
    lost: bool = False
    restarts: int = 0
    stalls: int = 0  # since its last token
    excused_restarts: int = 0  # restarts that a poison sample caused
    assigned: dict[int, PendingSample] = field(default_factory=dict)  # by request id, oldest first
    prefixes: Counter[Prefix] = field(default_factory=Counter)
    projected: int = 0
    queued_images: int = 0  # images of samples that have sent no token yet
    # The KV capacity that the engine reports, or more if undetected shared prefixes let more fit.
    kv_tokens: int = 0
    footprint: Footprint = field(default_factory=Footprint)
    step: int = 0  # the engine's decode steps, estimated from streamed tokens
    started_at: float = 0.0
    last_event_at: float = 0.0
    startup_seconds: float = 0.0
    samples: int = 0
    tokens: int = 0

    def cost(self, pending: PendingSample) -> int:
        """Return the KV tokens that assigning this sample would add to the projection."""
        sample = pending.sample
        if sample.trace is None and self.capacity and sample.length >= self.capacity.context_length:
            return (
                self.footprint.at(self.capacity.context_length)
                if sample.generation.truncate_prompts
                else 0
            )
        shared = self._shared(pending.prefix) if pending.prefix in self.prefixes else 0
        return self.footprint.at(sample.length + self._ahead(pending)) - shared

    def _shared(self, prefix: Prefix | None) -> int:
        return int(prefix.tokens * self.footprint.shared) if prefix else 0

    def _own(self, pending: PendingSample, length: int) -> int:
        return self.footprint.at(length) - self._shared(pending.prefix)

    def _ahead(self, pending: PendingSample) -> int:
        wanted = max(LOOKAHEAD_TOKENS, int(LOOKAHEAD_SHARE * pending.typical_length))
        return min(wanted, self.kv_tokens // LOOKAHEAD_PART, pending.growth)

    def assign(self, request_id: int, pending: PendingSample) -> None:
        self.projected += self.cost(pending)
        ahead = self._ahead(pending)
        pending.reach, pending.headroom = pending.sample.length + ahead, pending.growth - ahead
        pending.projected = self._own(pending, pending.reach)
        pending.last_token_step, pending.streaming = self.step, False
        self.assigned[request_id] = pending
        self.queued_images += pending.unstarted_images
        if pending.prefix:
            self.prefixes[pending.prefix] += 1

    def record_tokens(self, pending: PendingSample, tokens: int) -> None:
        grown = min(tokens, pending.headroom)
        pending.headroom -= grown
        pending.reach += grown
        projected = self._own(pending, pending.reach)
        self.projected += projected - pending.projected
        pending.projected = projected
        self.tokens += tokens
        self.stalls = 0
        if not pending.streaming:
            self.queued_images -= pending.unstarted_images
            if pending.sample.continuable:
                pending.retries = 0
        pending.last_token_step, pending.streaming = self.step, True

    def release(self, request_id: int) -> PendingSample:
        pending = self.assigned.pop(request_id)
        self.projected -= pending.projected
        self.queued_images -= pending.unstarted_images
        if pending.prefix:
            self.prefixes[pending.prefix] -= 1
            if not self.prefixes[pending.prefix]:
                del self.prefixes[pending.prefix]
                self.projected -= self._shared(pending.prefix)
        return pending

    def is_waiting(self, pending: PendingSample) -> bool:
        """Return whether the sample seems queued or preempted, which engines do not report."""
        return self.step - pending.last_token_step > WAITING_AFTER_STEPS

    def running(self) -> list[PendingSample]:
        return [
            pending
            for pending in self.assigned.values()
            if pending.streaming and not self.is_waiting(pending)
        ]

    def kv_used(self, samples: list[PendingSample]) -> int:
        prefixes = {pending.prefix for pending in samples if pending.prefix}
        own = sum(self._own(pending, pending.sample.length) for pending in samples)
        return own + sum(map(self._shared, prefixes))
