"""A dataset and its jobs, as the pool sees them."""

import threading
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from opencompass_fastvllm.pool.prefixes import Prefix, shared_prefixes
from opencompass_fastvllm.pool.sample import Sample
from opencompass_fastvllm.storage.journal import Journal
from opencompass_fastvllm.traces.outcome import Outcome


@dataclass(eq=False)
class Source:
    """One dataset's journal and counters."""

    name: str
    journal: Journal | None = None
    # Called on the pool's thread for each generated outcome, so it must be quick.
    on_outcome: Callable[[Sample, Outcome], None] | None = None
    # Only the pool's thread writes these. They exclude samples that earlier runs finished.
    finished: int = 0
    tokens: int = 0
    finished_tokens: int = 0
    output_limit: int | None = None  # the output limit
    failure: BaseException | None = None
    prompts_digest: str = ""  # equal for datasets with the same prompts

    def save_progress(self, sample: Sample) -> None:
        if self.journal and sample.trace and sample.continuable:
            self.journal.save_progress(sample.key, sample.trace.tokens)

    def finish(self, sample: Sample, outcome: Outcome) -> None:
        # A row with bad input is not journaled, so a resume retries it after the user's fix.
        if self.journal and not outcome.problem:
            if outcome.ending == "length":  # so that a higher output limit can extend it
                self.save_progress(sample)
            self.journal.save_outcome(sample.key, outcome)
        self.finished += 1
        self.finished_tokens += outcome.output_tokens
        if self.on_outcome:
            self.on_outcome(sample, outcome)
        sample.settle(outcome)


@dataclass(eq=False)
class Job:
    """The samples of one `generate` call, whose caller waits for them all.

    Samples that already have an outcome are included, because they determine the repeat number of
    the others.
    """

    source: Source
    samples: Sequence[Sample]
    error: BaseException | None = None
    done: threading.Event = field(default_factory=threading.Event)
    remaining: int = field(init=False)
    prefixes: list[Prefix | None] = field(init=False)

    def __post_init__(self) -> None:
        self.remaining = sum(sample.outcome is None for sample in self.samples)
        # Prompts with images may have the same tokens and yet share nothing.
        self.prefixes = shared_prefixes(
            [array("i") if sample.media else sample.prompt for sample in self.samples]
        )
