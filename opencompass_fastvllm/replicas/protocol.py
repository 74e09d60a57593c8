"""The requests and events that pass between the pool and a replica."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol

from opencompass_fastvllm.footprint import Footprint
from opencompass_fastvllm.prompts.media import Media
from opencompass_fastvllm.replicas.faults import Fault, classify
from opencompass_fastvllm.traces.outcome import Ending

# A request's id, its new tokens, and its finish reason if it ended. A plain tuple, for speed.
Chunk = tuple[int, list[int], Ending | None]


@dataclass(slots=True)
class Request:
    """A request to continue `tokens`.

    The engine stops only at end-of-turn tokens. The pool applies stop strings.
    """

    id: int
    tokens: Sequence[int]
    sampling: Mapping[str, Any]
    # If set, nothing is generated: the reply is `Scored`, over this many final tokens.
    scored: int | None = None
    media: Media | None = None


@dataclass(frozen=True)
class Ready:
    """The engine has loaded, and has this capacity."""

    context_length: int  # the context length
    kv_tokens: int  # 0 if unknown, as for a server
    max_sequences: int
    # how much of the KV cache one sample takes
    footprint: Footprint = field(default_factory=Footprint)


@dataclass(frozen=True)
class Measured:
    """An engine's totals so far, sent only with speculative decoding or packed weights."""

    tokens: int = 0
    sequence_steps: int = 0
    # The cost of its decode steps without and with draft tokens, from its start-up timings.
    plain_ms: float = 0
    drafting_ms: float = 0
    draft_tokens: int = 0  # verified in those steps
    packed_matrices: int = 0
    unpacked_matrices: int = 0
    packing_seconds: float = 0

    @property
    def tokens_per_step(self) -> float | None:
        """Mean tokens per decode step of one sequence, or None without speculative decoding."""
        is_speculative = self.drafting_ms and self.sequence_steps
        return round(self.tokens / self.sequence_steps, 2) if is_speculative else None

    @property
    def draft_gain(self) -> float | None:
        """The estimated speed-up from speculative decoding."""
        rate = self.tokens_per_step
        return rate and round(rate * self.plain_ms / self.drafting_ms, 2)


@dataclass(frozen=True)
class SelfTest:
    """The self-test result of an engine that uses our kernels, sent before `Ready` or `Died`."""

    problem: str  # empty if it passed
    tokens: int = 0
    draft_tokens: int = 0
    kl_divergence: float | None = None
    seconds: float = 0
    remembered: bool = False  # cached from an earlier start


@dataclass(frozen=True)
class ProbeReply:
    """The return value of a function that `LocalReplica.call` ran in the worker."""

    value: Any


@dataclass(frozen=True)
class Resized:
    """The number of sequences that the replica can run at once has changed."""

    max_sequences: int


@dataclass(frozen=True)
class Sized:
    """The number of tokens that a request's images add, sent before its first token."""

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
    """The engine is healthy but refuses this request, which fails the whole job."""

    id: int
    reason: str


@dataclass(frozen=True)
class Rejected:
    """This row's input cannot be used. Other rows are unaffected."""

    id: int
    finish_reason: Literal["bad_input", "prompt_too_long"]
    problem: str


@dataclass(frozen=True)
class Interrupted:
    """The request ended early, and can be resent with the tokens received so far."""

    id: int
    cause: str
    caused_by_request: bool


@dataclass(frozen=True)
class Died:
    """The replica has crashed or failed to start."""

    cause: str
    final: bool = False  # a restart cannot help
    of_engine: bool = True  # False if Ray failed, which engine settings cannot fix

    @cached_property
    def fault(self) -> Fault:
        return classify(self.cause)


Event = (
    SelfTest | Ready | Measured | Resized | Sized | Streamed | Scored | Refused | Rejected
    | Interrupted | Died
)  # fmt: skip


class Replica(Protocol):
    """One engine, from its start until it exits. Only `close` blocks."""

    def start(self, emit: Callable[[Event], None]) -> None:
        """Begin loading. `emit` may be called from any thread, until `Died`."""

    def submit(self, requests: Sequence[Request]) -> None: ...

    def cancel(self, ids: Sequence[int]) -> None:
        """Drop requests. Their chunks may still arrive, and unknown ids are ignored."""

    def close(self) -> None:
        """Release all resources. This is safe to call twice, and in any state."""
