"""What a dataset would have scored and cost, had its outputs been cut sooner."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from opencompass_fastvllm.results.run_sheets import ReportedSheet


class AtCap(NamedTuple):
    """The score is out of 100, and the rest are percentages of the run's own."""

    cap: int
    score: float
    cut: float  # the outputs that are longer
    tokens: float
    kv: float


def longest_output(reported: ReportedSheet) -> int:
    """0 where a lower cap's effect cannot be told."""
    sheet = reported.sheet
    # A cap is for one output, and a row of several has only their total length.
    one_a_row = sum(entry.samples for entry in reported.entries) == len(sheet.samples)
    lengths = [it.output_tokens for it in sheet.samples if it.output_tokens is not None]
    known = reported.whole and sheet.is_marked and len(lengths) == len(sheet.samples)
    return max(lengths) if known and one_a_row else 0


def at_caps(reported: ReportedSheet, caps: Iterable[int]) -> list[AtCap]:
    samples = reported.sheet.samples
    lengths = np.array([sample.output_tokens for sample in samples], dtype=float)
    right = np.array([sample.correct for sample in samples], dtype=bool)
    # Rows do not record their prompts' lengths, so each is taken to have the mean.
    prompt = sum(entry.prompt_tokens for entry in reported.entries) / len(samples)

    def kv_cost(cap: float) -> float:
        kept = np.minimum(lengths, cap)
        return float(np.sum(prompt * kept + kept**2 / 2))

    whole_kv = kv_cost(lengths.max())
    return [
        AtCap(
            cap,
            score=100 * float(np.mean(right & (lengths <= cap))),
            cut=100 * float(np.mean(lengths > cap)),
            tokens=100 * float(np.minimum(lengths, cap).sum() / lengths.sum()),
            kv=100 * kv_cost(cap) / whole_kv,
        )
        for cap in caps
    ]
