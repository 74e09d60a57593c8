"""A snapshot of the pool, safe to read from any thread."""

from dataclasses import dataclass, field

from opencompass_fastvllm.replicas.protocol import Measured, SelfTest


@dataclass(frozen=True)
class ReplicaStatus:
    name: str
    ready: bool
    samples: int
    tokens: int
    running: int
    kv_tokens: int
    kv_used: int
    startup_seconds: float
    restarts: int = 0
    measured: Measured = field(default_factory=Measured)
    self_tests: tuple[SelfTest, ...] = ()


@dataclass(frozen=True)
class Status:
    replicas: tuple[ReplicaStatus, ...] = ()
    context_length: int | None = None
    startup_seconds: float = 0.0
    generation_seconds: float = 0.0

    @property
    def running(self) -> int:
        return sum(replica.running for replica in self.replicas)

    @property
    def tokens(self) -> int:
        return sum(replica.tokens for replica in self.replicas)
