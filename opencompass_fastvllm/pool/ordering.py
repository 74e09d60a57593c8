"""The order in which samples start: long datasets first, and earlier repeats first."""

from collections import Counter, deque
from dataclasses import dataclass, field

from opencompass_fastvllm.digests import digest_json
from opencompass_fastvllm.pool.slot import PendingSample
from opencompass_fastvllm.pool.source import Job, Source
from opencompass_fastvllm.tasks.benchmarks import hinted_length

HINT_WEIGHT = 2


@dataclass(eq=False)
class Family:
    """Datasets with the same prompts, which are repeats of one another."""

    name: str
    cap: int | None
    unfinished: int = 0
    sources: set[Source] = field(default_factory=set)
    repeats: dict[int, deque[PendingSample]] = field(default_factory=dict)
    asked: Counter[str] = field(default_factory=Counter)
    longest: dict[str, int] = field(default_factory=dict)  # by prompt
    sorted_repeat: int = -1

    @property
    def expected_length(self) -> float:
        """Unfinished tokens count too, since the outputs that finish first are the short ones."""
        hint = hinted_length(self.name, self.cap)
        tokens = sum(source.tokens for source in self.sources) + HINT_WEIGHT * hint
        mean = tokens / (sum(source.finished for source in self.sources) + HINT_WEIGHT)
        return min(mean, self.cap or mean)

    def head(self) -> deque[PendingSample]:
        repeat = min(self.repeats)
        if repeat != self.sorted_repeat:
            self.sorted_repeat = repeat
            self.repeats[repeat] = deque(sorted(self.repeats[repeat], key=self._place))
        return self.repeats[repeat]

    def _place(self, ticket: PendingSample) -> tuple[int, int]:
        if ticket.prefix:
            return 0, ticket.prefix.first_row
        return -self.longest.get(ticket.sample.key.prompt, 0), 0


class Backlog:
    """Samples that have not started yet."""

    def __init__(self) -> None:
        self._families: dict[str, Family] = {}
        self._queue: list[Family] = []  # those with samples waiting, the first to start last

    def family_of(self, ticket: PendingSample) -> Family:
        return self._families[ticket.job.source.family]

    def add(self, job: Job) -> None:
        source = job.source
        source.family = source.family or digest_json(sorted({it.key.prompt for it in job.samples}))
        family = self._families.setdefault(source.family, Family(source.name, source.cap))
        family.sources.add(source)
        was_waiting = bool(family.repeats)
        for sample, prefix in zip(job.samples, job.prefixes, strict=True):
            repeat = family.asked[sample.key.prompt]
            family.asked[sample.key.prompt] += 1
            if sample.outcome is None:
                family.repeats.setdefault(repeat, deque()).append(
                    PendingSample(sample, job, prefix)
                )
                family.unfinished += 1
        if not was_waiting:
            self._queue.insert(0, family)
            self.reorder()

    def reorder(self) -> None:
        self._queue.sort(key=lambda family: family.expected_length)

    def peek(self) -> PendingSample | None:
        return self._queue[-1].head()[0] if self._queue else None

    def pop(self) -> None:
        family = self._queue[-1]
        head = family.head()
        head.popleft()
        if not head:
            del family.repeats[family.sorted_repeat]
        if not family.repeats:
            self._queue.pop()

    def finish(self, ticket: PendingSample, tokens: int) -> None:
        family, prompt = self.family_of(ticket), ticket.sample.key.prompt
        family.unfinished -= 1
        if family.asked[prompt] > 1:
            family.longest[prompt] = max(tokens, family.longest.get(prompt, 0))

    def remove(self, job: Job) -> None:
        family = self._families[job.source.family]
        family.unfinished -= job.remaining
        kept = {
            repeat: deque(ticket for ticket in tickets if ticket.job is not job)
            for repeat, tickets in family.repeats.items()
        }
        family.repeats = {repeat: tickets for repeat, tickets in kept.items() if tickets}
        self._queue = [family for family in self._queue if family.repeats]

    def forget(self) -> None:
        """Call it when the pool is idle, so that a long-lived model does not grow."""
        self._families.clear()

    @property
    def unfinished(self) -> int:
        return sum(family.unfinished for family in self._families.values())
