"""Measures the distance between two sets of log-probabilities for the same tokens."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opencompass_fastvllm.fidelity.outputs import CheckedOutput, Floats


class Distance(NamedTuple):
    """Differences in log-probabilities, each as a mean over the tokens."""

    kl_divergence: float
    logprob_error: float  # of the generated token
    top_token_changed: float  # the share of positions whose likeliest token differs


def distance(decoded: Sequence[CheckedOutput], reference: Sequence[CheckedOutput]) -> Distance:
    """Compare decoded outputs with the same tokens' log-probabilities from a prefill."""
    return Distance(*map(float, distance_by_position(decoded, reference).mean(0)))


def distance_by_position(
    decoded: Sequence[CheckedOutput], reference: Sequence[CheckedOutput]
) -> Floats:
    """Return a row for each token, with the fields of `Distance` as its columns."""
    return np.concatenate([_by_position(*pair) for pair in zip(decoded, reference, strict=True)])


def _by_position(ours: CheckedOutput, theirs: CheckedOutput) -> Floats:
    # Look up our likeliest tokens in the reference. An unlisted one is at most its last listed.
    same = ours.top_tokens[:, :, None] == theirs.top_tokens[:, None, :]
    listed = np.where(same, theirs.top_logprobs[:, None, :], 0).sum(2)
    at_most = np.minimum(ours.top_logprobs, theirs.top_logprobs[:, -1:])
    their_logprobs = np.where(same.any(2), listed, at_most)
    is_generated = ours.top_tokens == ours.tokens[:, None]
    their_logprobs = np.where(is_generated, theirs.logprobs[:, None], their_logprobs)
    # In this form of KL no term is negative, so leaving out unlikely tokens only lowers it.
    p, q = np.exp(ours.top_logprobs), np.exp(their_logprobs)
    with np.errstate(invalid="ignore"):
        terms = np.where(p == 0, q, p * (ours.top_logprobs - their_logprobs) - p + q)
    changed = their_logprobs[:, 0] < theirs.top_logprobs[:, 0]  # a tie is no change
    return np.stack([terms.sum(1), np.abs(ours.logprobs - theirs.logprobs), changed], axis=1)
