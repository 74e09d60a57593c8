"""Matches a journal's records to samples, so that a run can resume and be extended.

The result must be distributed as a fresh run is. So under a higher output limit or context length,
a sample that was cut continues from its last token. If one cannot, no sample is kept, since the
others are the short ones.
"""

from array import array
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import Any

from opencompass_fastvllm.pool.sample import GenerationSpec, Sample
from opencompass_fastvllm.resume.growth import given_context_length, only_raises_limits
from opencompass_fastvllm.storage.journal import Journal, Record, RecordKey

Found = dict[Sample, tuple[RecordKey, Record]]


class Inheritance:
    """The records that samples of one settings id can reuse, as of the start of the dataset."""

    def __init__(self, journal: Journal, settings_id: str, settings: Mapping[str, Any]) -> None:
        self._journal = journal
        self._context_length = given_context_length(settings)
        self._own = journal.records(settings_id)
        tighter = [
            other
            for other, before in journal.settings_with_work().items()
            if other != settings_id and only_raises_limits(before, settings)
        ]
        self._tighter = journal.records(tighter[-1]) if tighter else {}
        self._obstacle: str | None = None

    def records_for(self, samples: Sequence[Sample], rows_may_move: bool) -> dict[Sample, Record]:
        """Return the record that each sample reuses. One with no outcome is to be continued."""
        if found := _match(samples, self._own, rows_may_move):
            for sample, (key, record) in found.items():
                if not record.outcome or self._may_have_room(sample, record):
                    sample.key = key  # or its record would be left for another repeat
                    found[sample] = key, Record(None, record.tokens)
        elif found := _match(samples, self._tighter, rows_may_move):
            if obstacle := self._first_obstacle(next(iter(found))):
                why = f"with a higher limit {obstacle}, and the rest alone favour short outputs"
                self._journal.refusals[why] += len(found)
                return {}
            for sample, (key, record) in found.items():
                found[sample] = key, self._carried_over(sample, record)
        used = {key for key, _ in found.values()}
        for sample in samples:
            if sample not in found:
                self._journal.note_refusal(sample.key, used)
        return {sample: record for sample, (_, record) in found.items()}

    def _may_have_room(self, sample: Sample, record: Record) -> bool:
        """Return whether a sample that filled an automatic context length may continue.

        That length is known only once an engine has started, so the pool applies it.
        """
        assert record.outcome
        if self._context_length or not record.outcome.hit_window:
            return False
        return not _obstacle(record, sample.generation, sample.continuable, None)

    def _first_obstacle(self, like: Sample) -> str:
        if self._obstacle is None:
            records = self._tighter.values()
            obstacles = (
                _obstacle(record, like.generation, like.continuable, self._context_length)
                for record in records
            )
            self._obstacle = next(filter(None, obstacles), "")
        return self._obstacle

    def _carried_over(self, sample: Sample, record: Record) -> Record:
        if record.outcome and record.outcome.ending != "length":
            self._journal.save_outcome(sample.key, record.outcome)
            return record
        self._journal.save_progress(sample.key, record.tokens)
        return Record(None, record.tokens)


def _match(
    samples: Sequence[Sample], records: Mapping[RecordKey, Record], rows_may_move: bool
) -> Found:
    """Give each record to one sample: that of its own row, or else another with its prompt."""
    found: Found = {}
    if not records:
        return found
    settings_id = next(iter(records)).settings
    for sample in samples:
        if (key := sample.key._replace(settings=settings_id)) in records:
            found[sample] = key, records[key]
    if rows_may_move:
        taken, spare = {key for key, _ in found.values()}, defaultdict[str, deque[RecordKey]](deque)
        for key in records:
            if key not in taken:
                spare[key.prompt].append(key)
        for sample in samples:
            if sample not in found and (keys := spare.get(sample.key.prompt)):
                found[sample] = (key := keys.popleft()), records[key]
    return found


def _obstacle(
    record: Record, generation: GenerationSpec, continuable: bool, context_length: int | None
) -> str:
    """Return how a higher limit would have changed the sample beyond its length, or else ""."""
    outcome, thinking = record.outcome, generation.rules.thinking
    fixed_budget = thinking.budget if isinstance(thinking.budget, int) else None
    forced = "an answer would not have been forced where it was"
    if outcome is None:
        closing = array("i", thinking.closing).tobytes()
        closed_early = closing in array("i", record.tokens[:fixed_budget]).tobytes()
        return forced if thinking.budget is not None and closed_early else ""
    at_budget = fixed_budget is not None and outcome.thinking_tokens == fixed_budget
    is_cut_loop = outcome.finish_reason == "loop" and outcome.ended_in_thinking
    length = outcome.prompt_tokens + outcome.output_tokens
    obstacles = {
        "a prompt would not have been truncated as it was": outcome.prompt_truncated,
        forced: outcome.forced_answer and not (at_budget or outcome.loop_at),
        # The first release did not record how a forced answer ended.
        "a forced answer may have gone on": outcome.forced_answer and not outcome.forced_ending,
        "a loop could have been given an answer": is_cut_loop
        and generation.rules.on_loop == "answer",
        "the context length is in fact smaller": context_length is not None
        and length > context_length,
    }
    if outcome.ending == "length":
        obstacles["an output that was cut cannot go on under these settings"] = not continuable
        is_whole = len(record.tokens) >= outcome.output_tokens
        obstacles[
            "an output that was cut would go on, but its tokens were not saved"
        ] = not is_whole
    return next((reason for reason, holds in obstacles.items() if holds), "")
