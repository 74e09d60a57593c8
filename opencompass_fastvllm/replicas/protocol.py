"""All that the pool asks of an engine: submit, stream and cancel."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol

from opencompass_fastvllm.footprint import Footprint
from opencompass_fastvllm.prompts.media import Media
from opencompass_fastvllm.replicas.faults import Fault, classify
from opencompass_fastvllm.traces.outcome import Ending

# A request's id, its new tokens, and why it ended if it did. A plain tuple: these are many.
Chunk = tuple[int, list[int], Ending | None]


@dataclass(slots=True)
class Request:
    """Continue `tokens`. The engine stops at end-of-turn tokens and knows no stop strings."""

    id: int
    tokens: Sequence[int]
    sampling: Mapping[str, Any]
    # If set, the answer is `Scored`, for this many of the last tokens.
    scored: int | None = None
    media: Media | None = None


@dataclass(frozen=True)
class Ready:
    window: int
    kv_tokens: int  # 0 if the replica looks after its own memory
    max_sequences: int
    footprint: Footprint = field(default_factory=Footprint)  # a sample's part of those tokens


@dataclass(frozen=True)
class Measured:
    """An engine's totals since it started. Only one with drafts or packed weights sends them."""

    tokens: int = 0
    sequence_steps: int = 0
    # What its decoding steps cost by its own start-up timings, without their drafts and with.
    plain_ms: float = 0
    drafting_ms: float = 0
    draft_tokens: int = 0  # that those steps verified
    packed_matrices: int = 0
    unpacked_matrices: int = 0
    packing_seconds: float = 0

    @property
    def tokens_per_step(self) -> float | None:
        """For one sequence, if there are drafts."""
        drafts = self.drafting_ms and self.sequence_steps
        return round(self.tokens / self.sequence_steps, 2) if drafts else None

    @property
    def draft_gain(self) -> float | None:
        rate = self.tokens_per_step
        return rate and round(rate * self.plain_ms / self.drafting_ms, 2)


@dataclass(frozen=True)
class SelfTest:
    """Comes before `Ready` or `Died`, from an engine that uses our kernels."""

    problem: str  # empty if it passed
    tokens: int = 0
    draft_tokens: int = 0
    kl_divergence: float | None = None
    seconds: float = 0
    remembered: bool = False  # from an earlier engine's start


@dataclass(frozen=True)
class ProbeReply:
    """What a function returned that `LocalReplica.call` ran beside the engine."""

    value: Any


@dataclass(frozen=True)
class Resized:
    max_sequences: int


@dataclass(frozen=True)
class Sized:
    """Comes before any token of a request with images: how many tokens they add."""

    id: int
    image_tokens: int


@dataclass(frozen=True)
class Streamed:
    chunks: list[Chunk]


@dataclass(frozen=True)
class Scored:
    id: int
    logprob: float


@dataclass(frozen=True)
class Refused:
    """The engine will not run this request, and is otherwise well."""

    id: int
    reason: str


@dataclass(frozen=True)
class Rejected:
    """This one row can have no answer."""

    id: int
    finish_reason: Literal["bad_input", "prompt_too_long"]
    problem: str


@dataclass(frozen=True)
class Interrupted:
    """The request ended early, and may be sent again from where it got to."""

    id: int
    cause: str
    its_fault: bool


@dataclass(frozen=True)
class Died:
    cause: str
    final: bool = False  # starting it again cannot help
    of_engine: bool = True  # and not of the way to it, on which its settings have no bearing

    @cached_property
    def fault(self) -> Fault:
        return classify(self.cause)


Event = (
    SelfTest | Ready | Measured | Resized | Sized | Streamed | Scored | Refused | Rejected
    | Interrupted | Died
)  # fmt: skip


class Replica(Protocol):
    """One life of one engine. No method waits for the engine, except `close`."""

    def start(self, emit: Callable[[Event], None]) -> None:
        """Begin loading. `emit` may be called from any thread, until `Died`."""

    def submit(self, requests: Sequence[Request]) -> None: ...

    def cancel(self, ids: Sequence[int]) -> None:
        """Drop requests. Their chunks may still arrive, and unknown ids are ignored."""

    def close(self) -> None:
        """Free everything. Safe to call twice, and in any state."""
