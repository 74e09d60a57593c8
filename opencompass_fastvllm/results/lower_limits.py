"""What a dataset would have scored and cost at a lower output limit."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from opencompass_fastvllm.results.samples import DatasetResult


class AtLimit(NamedTuple):
    """The score in percent, and the costs as percentages of the run's own."""

    limit: int
    score: float
    cut: float  # the share of outputs that are longer than the limit
    tokens: float
    kv: float


def longest_output(result: DatasetResult) -> int:
    """Return the longest output's tokens, or 0 unless every output has a length and a grade."""
    lengths = [sample.output_tokens for sample in result.samples]
    if not result.is_right_or_wrong:
        return 0
    if result.prompt_tokens is None or result.graded is not result or None in lengths:
        return 0
    return max(filter(None, lengths), default=0)


def at_limits(result: DatasetResult, limits: Iterable[int]) -> list[AtLimit]:
    lengths = np.array([sample.output_tokens for sample in result.samples], dtype=float)
    right = np.array([sample.correct for sample in result.samples], dtype=bool)
    # Rows do not record their prompts' lengths, so each is taken to have the mean.
    prompt = (result.prompt_tokens or 0) / len(result.samples)

    def kv_cost(limit: float) -> float:
        kept = np.minimum(lengths, limit)
        return float(np.sum(prompt * kept + kept**2 / 2))

    whole_kv = kv_cost(lengths.max())
    return [
        AtLimit(
            limit,
            score=100 * float(np.mean(right & (lengths <= limit))),
            cut=100 * float(np.mean(lengths > limit)),
            tokens=100 * float(np.minimum(lengths, limit).sum() / lengths.sum()),
            kv=100 * kv_cost(limit) / whole_kv,
        )
        for limit in limits
    ]
