"""The pool's books on one replica, and on each sample that it holds."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from opencompass_fastvllm.footprint import Footprint
from opencompass_fastvllm.pool.prefixes import Prefix
from opencompass_fastvllm.pool.sample import Sample
from opencompass_fastvllm.pool.source import Job
from opencompass_fastvllm.replicas.protocol import Died, Measured, Ready, Replica, SelfTest

# How far ahead a sample's growth is reserved. Less means more preemption; more means idle KV.
LOOKAHEAD_TOKENS = 512
# In a small cache that much would keep out samples that fit, so it is at most this part of it.
LOOKAHEAD_PART = 128
# A sample that sent nothing while its replica ran this many steps is waiting or preempted.
SILENT_STEPS = 48


@dataclass(eq=False, slots=True)
class PendingSample:
    """An unfinished sample."""

    sample: Sample
    job: Job
    prefix: Prefix | None = None
    rank: int = 0  # the order in which samples first started
    reach: int = 0  # the length that it will soon have
    headroom: int = 0  # how much more that can grow
    projected: int = 0  # the KV tokens that it will then hold, less its shared prefix
    heard_step: int = 0
    heard: bool = False
    deaths: int = 0  # of replicas that held it
    setbacks: int = 0  # failures since the last token that it could keep
    reached: int = 0  # its most tokens at any of those

    @property
    def name(self) -> str:
        return f"row {self.sample.key.row} of {self.job.source.name}"

    @property
    def unstarted_images(self) -> int:
        media = self.sample.media
        return len(media.images) if media and not self.heard else 0

    @property
    def growth(self) -> int:
        """The most tokens that it can still generate."""
        sample = self.sample
        limit = sample.trace.limit if sample.trace else sample.recipe.cap or 1 << 30
        return max(0, limit - sample.generated)


@dataclass(eq=False)
class ReplicaSlot:
    """A place for a replica. It lasts across that replica's restarts."""

    name: str
    build: Callable[[], Replica]
    # Raises if a replica that loads now would not be the model that the others are.
    verify: Callable[[], None] = lambda: None
    # Replicas on one GPU start in turn, because each measures that GPU's free memory.
    after: "ReplicaSlot | None" = None
    # Given a death, and whether it had started: will the next one be built differently?
    has_remedy: Callable[[Died, bool], bool] = lambda death, started: False
    replica: Replica | None = None
    capacity: Ready | None = None
    measured: Measured = field(default_factory=Measured)
    self_tests: list[SelfTest] = field(default_factory=list)  # one for each start that had one
    lost: bool = False
    restarts: int = 0
    silences: int = 0  # stalls since its last token
    forgiven: int = 0  # restarts that turned out to be a sample's fault
    tickets: dict[int, PendingSample] = field(default_factory=dict)  # by request id, oldest first
    prefixes: Counter[Prefix] = field(default_factory=Counter)
    projected: int = 0
    images_ahead: int = 0  # of samples that have sent no token yet
    # At least the engine's own figure. Unnoticed prefixes stretch it.
    kv_tokens: int = 0
    footprint: Footprint = field(default_factory=Footprint)
    step: int = 0  # the engine's steps, as far as its tokens show them
    started_at: float = 0.0
    heard_at: float = 0.0
    startup_seconds: float = 0.0
    samples: int = 0
    tokens: int = 0

    def cost(self, ticket: PendingSample) -> int:
        sample = ticket.sample
        if sample.trace is None and self.capacity and sample.length >= self.capacity.window:
            return self.footprint.at(self.capacity.window) if sample.recipe.truncate_prompts else 0
        shared = self._shared(ticket.prefix) if ticket.prefix in self.prefixes else 0
        return self.footprint.at(sample.length + self._ahead(ticket)) - shared

    def _shared(self, prefix: Prefix | None) -> int:
        return int(prefix.tokens * self.footprint.shared) if prefix else 0

    def _own(self, ticket: PendingSample, length: int) -> int:
        return self.footprint.at(length) - self._shared(ticket.prefix)

    def _ahead(self, ticket: PendingSample) -> int:
        return min(LOOKAHEAD_TOKENS, self.kv_tokens // LOOKAHEAD_PART, ticket.growth)

    def hold(self, request_id: int, ticket: PendingSample) -> None:
        self.projected += self.cost(ticket)
        ahead = self._ahead(ticket)
        ticket.reach, ticket.headroom = ticket.sample.length + ahead, ticket.growth - ahead
        ticket.projected = self._own(ticket, ticket.reach)
        ticket.heard_step, ticket.heard = self.step, False
        self.tickets[request_id] = ticket
        self.images_ahead += ticket.unstarted_images
        if ticket.prefix:
            self.prefixes[ticket.prefix] += 1

    def hear(self, ticket: PendingSample, tokens: int) -> None:
        grown = min(tokens, ticket.headroom)
        ticket.headroom -= grown
        ticket.reach += grown
        projected = self._own(ticket, ticket.reach)
        self.projected += projected - ticket.projected
        ticket.projected = projected
        self.tokens += tokens
        self.silences = 0
        if not ticket.heard:
            self.images_ahead -= ticket.unstarted_images
            if ticket.sample.continuable:
                ticket.setbacks = 0
        ticket.heard_step, ticket.heard = self.step, True

    def release(self, request_id: int) -> PendingSample:
        ticket = self.tickets.pop(request_id)
        self.projected -= ticket.projected
        self.images_ahead -= ticket.unstarted_images
        if ticket.prefix:
            self.prefixes[ticket.prefix] -= 1
            if not self.prefixes[ticket.prefix]:
                del self.prefixes[ticket.prefix]
                self.projected -= self._shared(ticket.prefix)
        return ticket

    def is_silent(self, ticket: PendingSample) -> bool:
        """Engines do not report who waits or was preempted, but those send no tokens."""
        return self.step - ticket.heard_step > SILENT_STEPS

    def running(self) -> list[PendingSample]:
        return [it for it in self.tickets.values() if it.heard and not self.is_silent(it)]

    def kv_used(self, tickets: list[PendingSample]) -> int:
        prefixes = {ticket.prefix for ticket in tickets if ticket.prefix}
        own = sum(self._own(ticket, ticket.sample.length) for ticket in tickets)
        return own + sum(map(self._shared, prefixes))
