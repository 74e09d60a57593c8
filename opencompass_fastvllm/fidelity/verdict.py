"""Decides from `fastvllm check`'s measurements whether an engine samples from the model."""

import math
from dataclasses import dataclass
from typing import Any

from opencompass_fastvllm.fidelity.distance import Distance
from opencompass_fastvllm.fidelity.outputs import DecodingSpeed
from opencompass_fastvllm.fidelity.sampler import SamplerFit

# docs/check.md has what clean and faulty engines measure.
MOST_Z = 4.5
MOST_OUTSIDE = 0.0005
# Plain vLLM does not agree with itself exactly, so its own rounding error sets the limit.
TIMES_ROUNDING, LEAST_KL_LIMIT = 3, 0.001
# The largest KL between an engine's decoding and its own prefill. FP8 rounds far more coarsely.
MOST_KL, MOST_QUANTISED_KL = 0.01, 0.05


@dataclass(frozen=True)
class EngineFigures:
    model_kwargs: dict[str, Any]
    tokens: int
    draft_tokens: int
    fit: SamplerFit
    distance: Distance  # from plain vLLM's prefill of the same tokens
    speed: DecodingSpeed
    kv_tokens: int

    def as_dict(self) -> dict[str, Any]:
        figures = self.fit._asdict() | self.distance._asdict() | self.speed._asdict()
        return {
            "tokens": self.tokens,
            "draft_tokens": self.draft_tokens,
            **{name: _rounded(value) for name, value in figures.items()},
            "kv_tokens": self.kv_tokens,
            "model_kwargs": self.model_kwargs,
        }


def kl_limit(plain: EngineFigures) -> float:
    return max(LEAST_KL_LIMIT, TIMES_ROUNDING * plain.distance.kl_divergence)


def problems(ours: EngineFigures, plain: EngineFigures, is_quantised: bool = False) -> list[str]:
    """Return a sentence for each failed test. A NaN fails every test.

    `is_quantised` says whether the checkpoint itself is quantised.
    """
    found = []
    if not plain.distance.kl_divergence <= (MOST_QUANTISED_KL if is_quantised else MOST_KL):
        found.append(
            "Plain vLLM disagrees with itself on this install: between decoding and prefill of "
            f"the same tokens, the KL divergence is {plain.distance.kl_divergence:.2g}."
        )
    if not ours.distance.kl_divergence <= kl_limit(plain):
        found.append(
            "The engine's probabilities are not plain vLLM's: the KL divergence is "
            f"{ours.distance.kl_divergence:.2g}, and the limit is {kl_limit(plain):.2g}."
        )
    if faults := _of_sampler(ours.fit):
        also = " Plain vLLM fails this too." if _of_sampler(plain.fit) else ""
        found.append(
            "The engine's tokens do not follow the sampling settings: "
            f"{' and '.join(faults)}.{also}"
        )
    return found


def _of_sampler(fit: SamplerFit) -> list[str]:
    found = []
    if not fit.outside <= MOST_OUTSIDE:
        found.append(f"{fit.outside:.2%} should never have been drawn")
    if not (abs(fit.z) <= MOST_Z and abs(fit.edge_z) <= MOST_Z):
        too = "too many" if fit.edge_z > fit.z else "too few"
        found.append(f"{too} are unlikely ones (z = {fit.z:.1f}, and {fit.edge_z:.1f} at the edge)")
    return found


def _rounded(value: float) -> float | None:
    """Round a figure, or return None for NaN and infinity, which JSON lacks."""
    return round(value, 6) if math.isfinite(value) else None
