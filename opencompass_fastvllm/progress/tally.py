"""One dataset's counts, and its entry in the report."""

import math
from array import array
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from opencompass_fastvllm.pool.source import Source
from opencompass_fastvllm.storage.heartbeats import DatasetProgress
from opencompass_fastvllm.storage.opencompass_rows import count_opencompass_rows
from opencompass_fastvllm.storage.report import CutSample, DatasetEntry, Lengths
from opencompass_fastvllm.traces.outcome import Outcome

CUT_SAMPLES_KEPT = 20
ENDING_CHARACTERS = 300
# The midpoint of each twentieth of the outputs.
QUANTILES = [(2 * step + 1) / 40 for step in range(20)]


@dataclass(eq=False)
class Tally:
    source: Source
    shard_of: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    prompts: str | None = None  # the prompts' digest, if they were all submitted at once
    thinking_format: str | None = None
    state: str = "running"
    error: str | None = None
    total: int = 0
    generated: int = 0
    resumed: int = 0
    continued: int = 0
    unverified: int = 0
    truncated_prompts: int = 0
    prompt_tokens: int = 0
    output_tokens: int = 0
    inherited_tokens: int = 0  # tokens of samples that an earlier run left unfinished
    loops: int = 0
    looping_at_limit: int = 0
    forced_answers: int = 0
    ended_in_thinking: int = 0
    stops_in_thinking: int = 0
    score_at_risk: int = 0  # samples that were cut, looped, or had an answer forced
    hit_limit: int = 0
    lengths: "array[int]" = field(default_factory=lambda: array("i"))
    cut: list[CutSample] = field(default_factory=list)
    reasons: Counter[str] = field(default_factory=Counter)

    @property
    def done(self) -> int:
        return self.generated + self.resumed

    def add(self, row: str, outcome: Outcome) -> None:
        if outcome.finish_reason != "stop" and len(self.cut) < CUT_SAMPLES_KEPT:
            self.cut.append(
                CutSample(
                    row=row,
                    finish_reason=outcome.finish_reason,
                    output_tokens=outcome.output_tokens,
                    ending=outcome.problem or outcome.text[-ENDING_CHARACTERS:],
                )
            )
        self.reasons[outcome.finish_reason] += 1
        self.truncated_prompts += outcome.prompt_truncated
        self.loops += outcome.looped
        self.looping_at_limit += outcome.looping_at_limit
        self.forced_answers += outcome.forced_answer
        self.ended_in_thinking += outcome.ended_in_thinking
        self.stops_in_thinking += outcome.stop_in_thinking
        self.hit_limit += outcome.ending == "length"
        self.score_at_risk += (
            outcome.finish_reason in ("length", "loop", "budget")
            or outcome.looped
            or outcome.ended_in_thinking
        )
        self.thinking_format = outcome.thinking_format or self.thinking_format
        if not outcome.problem:
            self.lengths.append(outcome.output_tokens)
            self.prompt_tokens += outcome.prompt_tokens
            self.output_tokens += outcome.output_tokens

    def progress(self) -> DatasetProgress:
        return DatasetProgress(self.state, self.done, self.total, self.hit_limit, self.loops)

    def entry(self) -> DatasetEntry:
        return DatasetEntry(
            state=self.state,
            error=self.error,
            shard_of=self.shard_of,
            prompts=self.prompts,
            samples=self.total,
            generated_samples=self.generated,
            resumed_samples=self.resumed,
            continued_samples=self.continued,
            unverified_samples=self.unverified,
            truncated_prompts=self.truncated_prompts,
            thinking_format=self.thinking_format,
            cut=self.hit_limit,
            loops=self.loops,
            looping_at_limit=self.looping_at_limit,
            forced_answers=self.forced_answers,
            ended_in_thinking=self.ended_in_thinking,
            stops_in_thinking=self.stops_in_thinking,
            # Rounded up, since it is a bound.
            score_at_stake=math.ceil(10_000 * self.score_at_risk / max(self.total, 1)) / 100,
            finish_reasons=dict(self.reasons.copy()),
            prompt_tokens=self.prompt_tokens,
            # Copied, because the pool's thread may append meanwhile.
            output_tokens=_summarise(self.lengths[:] or [0]),
            cut_samples=list(self.cut),
            settings=dict(self.settings),
        )


def _summarise(lengths: Sequence[int]) -> Lengths:
    # A quantile that falls exactly between two outputs is the longer one, as in stored reports.
    levels = np.add([0.5, 0.9, *QUANTILES], 1e-12)
    median, p90, *quantiles = np.quantile(lengths, levels, method="inverted_cdf").tolist()
    return Lengths(
        total=sum(lengths),
        mean=round(sum(lengths) / len(lengths), 1),
        median=median,
        p90=p90,
        max=max(lengths),
        quantiles=quantiles,
    )


def finished_by_opencompass(name: str, predictions: Path) -> Tally | None:
    """Return the tally of a predictions file that unmodified OpenCompass finished, if any."""
    if not (rows := count_opencompass_rows(predictions)):
        return None
    return Tally(Source(name), state="complete", total=rows, resumed=rows, unverified=rows)
