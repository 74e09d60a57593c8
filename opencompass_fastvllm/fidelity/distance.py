"""How far apart two sets of log-probabilities for the same tokens are."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opencompass_fastvllm.fidelity.outputs import CheckedOutput, Floats


class Distance(NamedTuple):
    """Each is a mean over the tokens."""

    kl_divergence: float
    logprob_error: float  # of the generated token
    top_token_changed: float  # the share of places at which the likeliest token is another


def distance(decoded: Sequence[CheckedOutput], reference: Sequence[CheckedOutput]) -> Distance:
    """`reference` has the same tokens, as an engine gave them when it read them as a prompt."""
    places = np.concatenate([_by_place(*pair) for pair in zip(decoded, reference, strict=True)])
    return Distance(*map(float, places.mean(0)))


def _by_place(ours: CheckedOutput, theirs: CheckedOutput) -> Floats:
    # Our likeliest tokens by the reference. One that it does not list is at most its last.
    same = ours.top_tokens[:, :, None] == theirs.top_tokens[:, None, :]
    listed = np.where(same, theirs.top_logprobs[:, None, :], 0).sum(2)
    at_most = np.minimum(ours.top_logprobs, theirs.top_logprobs[:, -1:])
    their_logprobs = np.where(same.any(2), listed, at_most)
    is_generated = ours.top_tokens == ours.tokens[:, None]
    their_logprobs = np.where(is_generated, theirs.logprobs[:, None], their_logprobs)
    # In this form no token's term is negative, so leaving out the unlikely ones only lowers it.
    p, q = np.exp(ours.top_logprobs), np.exp(their_logprobs)
    with np.errstate(invalid="ignore"):
        terms = np.where(p == 0, q, p * (ours.top_logprobs - their_logprobs) - p + q)
    changed = their_logprobs[:, 0] < theirs.top_logprobs[:, 0]  # a tie is no change
    return np.stack([terms.sum(1), np.abs(ours.logprobs - theirs.logprobs), changed], axis=1)
