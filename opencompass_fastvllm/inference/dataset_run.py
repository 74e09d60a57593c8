"""One model working through one dataset: its journal, its counts and its warnings."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from types import TracebackType
from typing import Any

from opencompass_fastvllm.digests import digest_prompts
from opencompass_fastvllm.inference.warnings import (
    AnswerWatch,
    BudgetWatch,
    CanRead,
    MarkerWatch,
    OutputLimitWatch,
)
from opencompass_fastvllm.pool.sample import Sample
from opencompass_fastvllm.pool.source import Source
from opencompass_fastvllm.progress.monitor import Monitor
from opencompass_fastvllm.progress.tally import Tally
from opencompass_fastvllm.resume.growth import given_context_length
from opencompass_fastvllm.resume.inheritance import Inheritance
from opencompass_fastvllm.settings.output_limits import OutputLimit
from opencompass_fastvllm.storage.journal import Journal
from opencompass_fastvllm.storage.opencompass_rows import OpenCompassRows
from opencompass_fastvllm.storage.run_folder import Placement
from opencompass_fastvllm.traces.outcome import Outcome
from opencompass_fastvllm.traces.thinking import Thinking

log = logging.getLogger(__name__)
ROWS_NAMED = 5
MARKERS_DROPPED = "decoding dropped the markers that tell the thinking from the answer"


def warn_of_problem(dataset: str, sample: Sample, outcome: Outcome) -> None:
    fix = "Raise model_kwargs max_model_len, or set truncate_prompts=True on the model."
    if outcome.finish_reason == "bad_input":
        fix = "To try it again, fix it, delete its predictions and results files, and use -r."
    elif sample.media:
        fix = "Raise model_kwargs max_model_len, or shrink images with mm_processor_kwargs."
    log.warning(
        "%s: row %s gets no answer (%s): %s. %s",
        *(dataset, sample.key.row, outcome.finish_reason, outcome.problem, fix),
    )


class DatasetRun:
    def __init__(
        self, placement: Placement, monitor: Monitor, can_read: CanRead | None = None
    ) -> None:
        self.placement = placement
        self.pool = monitor.pool
        self._monitor = monitor
        self._opencompass_rows = OpenCompassRows(placement)
        self._journal = Journal(placement.folder, placement.dataset, placement.first_row)
        self.source = Source(placement.name, self._journal, self._count_generated)
        sharded = placement.first_row is not None
        self._tally = Tally(self.source, shard_of=placement.dataset if sharded else None)
        self._watches: list[OutputLimitWatch | BudgetWatch | MarkerWatch] = []
        self._answers = AnswerWatch(placement.name, can_read) if can_read else None
        self._inheritances: dict[str, Inheritance] = {}
        self._problems = 0
        self._counts_logged = 0, 0
        self._counting = threading.RLock()

    def __enter__(self) -> "DatasetRun":
        self._monitor.begin(self._tally)
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._journal.close()
        self._explain_refusals()
        self._log_resumed()
        if self._answers:
            self._answers.close(interrupted=error is not None)
        if error is None:
            for watch in self._watches:
                watch.conclude()
            if self._problems > ROWS_NAMED:
                log.warning("%s: %d rows in all got no answer.", self.source.name, self._problems)
        self._monitor.end(self._tally, error)

    @property
    def generated_any(self) -> bool:
        """Whether any sample was generated. Rejected rows, which each resume retries, are not."""
        return self._tally.generated > self._problems

    def declare(
        self, settings: Mapping[str, Any], output_limit: OutputLimit, thinking: Thinking
    ) -> str:
        with self._counting:
            if not self._watches:
                self._watches = [
                    OutputLimitWatch(
                        self.source.name, output_limit, self.placement.model_output_limit
                    ),
                    BudgetWatch(self.source.name, thinking, output_limit.tokens),
                    MarkerWatch(self.source.name, thinking),
                ]
                self._tally.settings = {**settings, "cap_set_by": output_limit.setting}
                self._tally.thinking_format = thinking.format.name
                self.source.output_limit = output_limit.tokens
            settings_id = self._journal.declare(settings)
            if settings_id not in self._inheritances:
                self._inheritances[settings_id] = Inheritance(self._journal, settings_id, settings)
            return settings_id

    def restore(self, samples: Sequence[Sample]) -> None:
        """Give each sample what the journal has of it."""
        with self._counting:
            first = not self._tally.total
            self._tally.prompts = (
                digest_prompts(sample.key.prompt for sample in samples) if first else None
            )
            self._tally.total += len(samples)
            if not samples:
                return
            # A shard sees the other shards' rows too, and a turn the other conversations'.
            is_whole = self.placement.first_row is None and ":" not in samples[0].key.row
            inheritance = self._inheritances[samples[0].key.settings]
            records = inheritance.records_for(samples, is_whole and samples[0].scored is None)
            for sample, (outcome, tokens) in records.items():
                if outcome:
                    self._take(sample, outcome)
                else:
                    self._tally.continued += 1
                    self._tally.inherited_tokens += len(tokens)
                    sample.inherited = tokens
            if len(samples) > 1:  # conversations come a turn at a time, and are logged at the end
                self._explain_refusals()
                self._log_resumed()
                self._warn_of_stuck(samples)

    def _log_resumed(self) -> None:
        counts = self._tally.resumed, self._tally.continued
        if counts != self._counts_logged:
            self._counts_logged = counts
            continued = f" {counts[1]} more continue from their last token." if counts[1] else ""
            log.info(
                "%s: resumed %d of %d samples.%s",
                *(self.source.name, counts[0], self._tally.total, continued),
                extra={"relayed": True},
            )

    def _warn_of_stuck(self, samples: Sequence[Sample]) -> None:
        stuck = sum(sample.outcome.hit_window for sample in samples if sample.outcome)
        if stuck and not given_context_length(self._tally.settings):
            log.warning(
                "%s: %d resumed outputs were cut by an earlier automatic context length, and "
                "cannot continue. To generate them again, set a larger max_model_len and use -r.",
                *(self.source.name, stuck),
            )

    def adopt(self, sample: Sample, prompt: object, count_tokens: Callable[[str], int]) -> None:
        """Finish a sample with any row that unmodified OpenCompass left for the same prompt."""
        with self._counting:
            text = None if sample.outcome else self._opencompass_rows.take(prompt)
            if text is None:
                return
            tokens, output_limit = count_tokens(text), sample.generation.output_limit
            at_limit = output_limit is not None and tokens >= output_limit
            outcome = Outcome(text, "length" if at_limit else "stop", tokens, len(sample.prompt))
            self._tally.unverified += self._take(sample, outcome)

    def _take(self, sample: Sample, earlier: Outcome) -> bool:
        if (outcome := sample.located(earlier)) is None:
            self._journal.refusals[MARKERS_DROPPED] += 1
            return False
        self._tally.resumed += 1
        self._count(sample, outcome)
        sample.settle(outcome)
        return True

    def _explain_refusals(self) -> None:
        for reason, count in self._journal.refusals.items():
            name = self.source.name
            log.warning("%s: %d journal records are not reused: %s.", name, count, reason)
        self._journal.refusals.clear()

    def _count_generated(self, sample: Sample, outcome: Outcome) -> None:
        with self._counting:
            self._tally.generated += 1
            self._count(sample, outcome)

    def _count(self, sample: Sample, outcome: Outcome) -> None:
        self._tally.add(sample.key.row, outcome)
        if outcome.problem:
            self._problems += 1
            if self._problems <= ROWS_NAMED:
                warn_of_problem(self.source.name, sample, outcome)
        else:
            for watch in self._watches:
                watch.see(outcome)
            row = sample.key.row.partition("#")[0]
            if self._answers and row.isdecimal():  # a conversation's turn is not
                self._answers.see(int(row) - (self.placement.first_row or 0), outcome)
