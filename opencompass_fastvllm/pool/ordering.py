"""The order in which samples start: long datasets first, and earlier repeats first."""

from collections import Counter, deque
from dataclasses import dataclass, field

from opencompass_fastvllm.digests import digest_json
from opencompass_fastvllm.pool.slot import PendingSample
from opencompass_fastvllm.pool.source import Job, Source
from opencompass_fastvllm.tasks.benchmarks import hinted_length

HINT_WEIGHT = 2


@dataclass(eq=False)
class RepeatGroup:
    """Datasets that have the same prompts, and so are scheduled as repeats of each other."""

    name: str
    output_limit: int | None
    unfinished: int = 0
    finished: int = 0
    finished_tokens: int = 0
    sources: set[Source] = field(default_factory=set)
    repeats: dict[int, deque[PendingSample]] = field(default_factory=dict)
    times_submitted: Counter[str] = field(default_factory=Counter)
    longest: dict[str, int] = field(default_factory=dict)  # the longest output of each prompt
    sorted_repeat: int = -1

    @property
    def expected_length(self) -> float:
        """The expected tokens in one output.

        Tokens of unfinished samples count too, because the outputs that finish first are the short
        ones.
        """
        hint = hinted_length(self.name, self.output_limit)
        tokens = sum(source.tokens for source in self.sources) + HINT_WEIGHT * hint
        mean = tokens / (sum(source.finished for source in self.sources) + HINT_WEIGHT)
        return min(mean, self.output_limit or mean)

    @property
    def mean_finished_length(self) -> float:
        """The mean tokens of the outputs that have ended. It starts low, and rests on no guess."""
        return self.finished_tokens / max(1, self.finished)

    def head(self) -> deque[PendingSample]:
        """Return the waiting samples of the earliest repeat, in the order they should start."""
        repeat = min(self.repeats)
        if repeat != self.sorted_repeat:
            self.sorted_repeat = repeat
            self.repeats[repeat] = deque(sorted(self.repeats[repeat], key=self._start_order))
        return self.repeats[repeat]

    def _start_order(self, pending: PendingSample) -> tuple[int, int]:
        """Sort key: the longest known outputs first, and prompts with a shared prefix together."""
        if pending.prefix:
            return 0, pending.prefix.first_row
        return -self.longest.get(pending.sample.key.prompt, 0), 0


class Backlog:
    """Samples that have not started yet."""

    def __init__(self) -> None:
        self._groups: dict[str, RepeatGroup] = {}
        self._queue: list[RepeatGroup] = []  # groups with waiting samples; the last starts first

    def group_of(self, pending: PendingSample) -> RepeatGroup:
        return self._groups[pending.job.source.prompts_digest]

    def add(self, job: Job) -> None:
        source = job.source
        source.prompts_digest = source.prompts_digest or digest_json(
            sorted({sample.key.prompt for sample in job.samples})
        )
        group = self._groups.setdefault(
            source.prompts_digest, RepeatGroup(source.name, source.output_limit)
        )
        group.sources.add(source)
        was_waiting = bool(group.repeats)
        for sample, prefix in zip(job.samples, job.prefixes, strict=True):
            repeat = group.times_submitted[sample.key.prompt]
            group.times_submitted[sample.key.prompt] += 1
            if sample.outcome is None:
                group.repeats.setdefault(repeat, deque()).append(PendingSample(sample, job, prefix))
                group.unfinished += 1
        if not was_waiting:
            self._queue.insert(0, group)
            self.reorder()

    def reorder(self) -> None:
        self._queue.sort(key=lambda group: group.expected_length)

    def peek(self) -> PendingSample | None:
        return self._queue[-1].head()[0] if self._queue else None

    def pop(self) -> None:
        group = self._queue[-1]
        head = group.head()
        head.popleft()
        if not head:
            del group.repeats[group.sorted_repeat]
        if not group.repeats:
            self._queue.pop()

    def finish(self, pending: PendingSample, tokens: int) -> None:
        group, prompt = self.group_of(pending), pending.sample.key.prompt
        group.unfinished -= 1
        group.finished += 1
        group.finished_tokens += tokens
        if group.times_submitted[prompt] > 1:
            group.longest[prompt] = max(tokens, group.longest.get(prompt, 0))

    def remove(self, job: Job) -> None:
        group = self._groups[job.source.prompts_digest]
        group.unfinished -= job.remaining
        kept = {
            repeat: deque(pending for pending in samples if pending.job is not job)
            for repeat, samples in group.repeats.items()
        }
        group.repeats = {repeat: samples for repeat, samples in kept.items() if samples}
        self._queue = [group for group in self._queue if group.repeats]

    def clear(self) -> None:
        """Forget all groups. Call this when the pool is idle, so that memory stays bounded."""
        self._groups.clear()

    @property
    def unfinished(self) -> int:
        return sum(group.unfinished for group in self._groups.values())
