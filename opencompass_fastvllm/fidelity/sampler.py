"""Tests whether tokens were drawn from their log-probabilities as the sampling settings ask.

An engine lists only its likeliest tokens, so the edge of top-p is known only within bounds. The
statistics count the draws that are surely inside it, and test them against each other, which is
exact whatever lies beyond.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opencompass_fastvllm.fidelity.outputs import CheckedOutput, Floats

# The settings whose effect can be worked out from log-probabilities.
MODELLED = (
    "frequency_penalty", "logit_bias", "min_p", "presence_penalty", "temperature", "top_k", "top_p",
)  # fmt: skip
ROUNDING = 1e-3  # of float32 sums, and of the search for top-p's edge on the GPU
COLDER = 0.9

Mask = NDArray[np.bool_]
Sampling = Mapping[str, Any]


class SamplerFit(NamedTuple):
    # Standard normal if all is well. Below 0, the tokens were less likely than they should be.
    z: float
    # The same for the count of tokens that a temperature a tenth lower would have cut off.
    edge_z: float
    outside: float  # the share of tokens that the settings should never have let through


class Positions(NamedTuple):
    """Logits after penalties and biases. `unlisted_*` bound those of the rest of the vocabulary."""

    logits: Floats
    is_drawn: Mask
    unlisted_mass: Floats
    unlisted_most: Floats
    raises_unlisted: Floats  # the most that a bias or a negative penalty can add to one
    lowers_unlisted: bool


def sampler_fit(
    outputs: Sequence[CheckedOutput], sampling: Sampling, vocabulary: int
) -> SamplerFit:
    temperature = sampling.get("temperature") or 0
    sums, outside, tokens = np.zeros((2, 2)), 0, 0
    for output in outputs:
        positions = _adjusted(output, sampling)
        surely, possibly, any_unlisted = _kept(positions, sampling, temperature, vocabulary)
        is_listed = positions.is_drawn.any(1)
        was_possible = np.where(is_listed, (possibly & positions.is_drawn).any(1), any_unlisted)
        outside, tokens = outside + int((~was_possible).sum()), tokens + len(output.tokens)
        if temperature:
            colder = _kept(positions, sampling, COLDER * temperature, vocabulary)[1]
            features = positions.logits, (~colder).astype(float)
            sums += [_surplus(positions, surely, temperature, feature) for feature in features]
    # One is added so that a few rare events, whose count is far from normal, cannot decide.
    z, edge_z = sums[:, 0] / np.sqrt(sums[:, 1] + 1)
    return SamplerFit(float(z), float(edge_z), outside / tokens)


def _adjusted(output: CheckedOutput, sampling: Sampling) -> Positions:
    presence, frequency = (
        sampling.get(f"{kind}_penalty") or 0 for kind in ("presence", "frequency")
    )
    biases = {int(token): bias for token, bias in (sampling.get("logit_bias") or {}).items()}
    logits, seen = output.top_logprobs.copy(), Counter[int]()
    for token, bias in biases.items():
        logits += bias * (output.top_tokens == token)
    if presence or frequency:
        for position, token in enumerate(output.tokens.tolist()):
            counts = np.array([seen[listed] for listed in output.top_tokens[position].tolist()])
            logits[position] -= presence * (counts > 0) + frequency * counts
            seen[token] += 1
    most_added = max([0, *biases.values()]) + max(0, -presence)
    return Positions(
        logits,
        output.top_tokens == output.tokens[:, None],
        np.maximum(1 - np.exp(output.top_logprobs).sum(1, keepdims=True), 1e-6),
        output.top_logprobs[:, -1:],
        most_added + max(0, -frequency) * np.arange(len(logits), dtype=float)[:, None],
        max(presence, frequency) > 0 or min([0, *biases.values()]) < 0,
    )


def _kept(
    positions: Positions, sampling: Sampling, temperature: float, vocabulary: int
) -> tuple[Mask, Mask, Mask]:
    """Return which listed tokens are surely kept, which may be, and where an unlisted one may."""
    top = positions.logits.max(1, keepdims=True)
    ceiling = positions.unlisted_most + positions.raises_unlisted
    # The likeliest unlisted token that there could be is judged as one more column.
    logits = np.concatenate([positions.logits, ceiling], axis=1) - top
    if not temperature:
        best = logits >= -ROUNDING
        return best[:, :-1], best[:, :-1], best[:, -1]
    weights = np.exp(np.minimum(logits / temperature, 50))
    others = logits[:, None, :-1] - logits[:, :, None]
    above, not_below = others > ROUNDING, others >= -ROUNDING
    beats_unlisted = logits > logits[:, -1:] + ROUNDING

    min_p, top_k = sampling.get("min_p") or 0, max(sampling.get("top_k") or 0, 0) or vocabulary
    surely, possibly = weights >= min_p * (1 + ROUNDING), weights >= min_p * (1 - ROUNDING)
    if min_p:  # an unlisted token that outweighs them all would raise the bar
        surely &= logits[:, -1:] <= 0
    if top_k < vocabulary:
        surely &= (not_below.sum(2) <= top_k) & beats_unlisted
        possibly &= above.sum(2) < top_k
    if (top_p := sampling.get("top_p") or 1) < 1:
        least, most = _unlisted_weight(positions, top, temperature, vocabulary)
        least *= not (min_p or top_k < vocabulary or positions.lowers_unlisted)
        most *= possibly[:, -1:]
        sure, possible = (weights * surely)[:, :-1], (weights * possibly)[:, :-1]
        most_ahead = (not_below * possible[:, None, :]).sum(2) - weights + most * ~beats_unlisted
        least_ahead = (above * sure[:, None, :]).sum(2)
        surely &= most_ahead < (top_p - ROUNDING) * (sure.sum(1, keepdims=True) + least)
        possibly &= least_ahead < (top_p + ROUNDING) * (possible.sum(1, keepdims=True) + most)
    return surely[:, :-1], possibly[:, :-1], possibly[:, -1]


def _unlisted_weight(
    positions: Positions, top: Floats, temperature: float, vocabulary: int
) -> tuple[Floats, Floats]:
    """Bound the unlisted tokens' weight by two extremes: in the fewest tokens, or spread evenly."""
    mass = positions.unlisted_mass
    each = np.minimum(positions.unlisted_most, np.log(mass)), np.log(mass / vocabulary)
    ends = [mass * np.exp((logprob - top) / temperature - logprob) for logprob in each]
    raised = np.exp(np.minimum(positions.raises_unlisted / temperature, 50))
    return np.minimum(*ends), np.maximum(*ends) * raised


def _surplus(positions: Positions, kept: Mask, temperature: float, feature: Floats) -> Floats:
    """Return a feature's sum over the drawn tokens minus its expectation, and its variance."""
    rows = (positions.is_drawn & kept).any(1)
    logits, kept, drawn = positions.logits[rows], kept[rows], positions.is_drawn[rows]
    feature = np.where(kept, feature[rows], 0)
    chances = np.exp((logits - logits.max(1, keepdims=True)) / temperature) * kept
    chances /= chances.sum(1, keepdims=True)
    centred = feature - (chances * feature).sum(1, keepdims=True)
    return np.array([centred[drawn].sum(), (chances * centred**2).sum()])
