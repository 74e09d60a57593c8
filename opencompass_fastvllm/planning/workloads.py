"""What a run will generate: how many samples, and how long."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist, fmean

from opencompass_fastvllm.tasks.benchmarks import QWQ_AIME, hinted_length, most_like

ASSUMED_SIZE = 500
ASSUMED_PROMPT = 150
SPREAD_SIGMA, SPREAD_POINTS = 0.7, 40
FIXED_BELOW = 256
USUAL_OUTPUT_LIMIT = 32768
ROOM_FOR_A_PROMPT = 4096


@dataclass(frozen=True)
class Part:
    """One dataset's share of a workload."""

    name: str
    samples: int
    prompt_tokens: float
    lengths: Sequence[float]  # equally likely output lengths
    image_tokens: float = 0  # how many of prompt_tokens are for images
    output_limit: int = USUAL_OUTPUT_LIMIT  # the context length must allow for it
    repeats: int = 1  # how often the run asks each question, in this dataset or in its copies

    @property
    def output_tokens(self) -> float:
        return self.samples * fmean(self.lengths)

    def shortened(self, most: int) -> "Part":
        return replace(self, lengths=[min(n, most) for n in self.lengths])

    def limited_to(self, output_limit: int | None) -> "Part":
        return (
            replace(self.shortened(output_limit), output_limit=output_limit)
            if output_limit
            else self
        )


Workload = Sequence[Part]


def spread(mean: float) -> list[float]:
    """Return equally likely lengths with this mean: log-normal if long, all the same if short."""
    if mean < FIXED_BELOW:
        return [mean]
    places = (NormalDist().inv_cdf((k + 0.5) / SPREAD_POINTS) for k in range(SPREAD_POINTS))
    factors = [math.exp(SPREAD_SIGMA * place) for place in places]
    return [mean * factor / fmean(factors) for factor in factors]


PRESETS = {
    "aime": Part("AIME × 8", 240, ASSUMED_PROMPT, QWQ_AIME, repeats=8),
    "math": Part("MATH-500", 500, 100, spread(4500)),
    "gsm8k": Part("GSM8K", 1319, 100, spread(1500)),
    "images": Part("images", 2000, 760 + 68, [12], image_tokens=760, output_limit=128),
}


def guess(
    name: str, output_limit: int | None, samples: int | None = None, repeats: int = 1
) -> Part:
    """Guess a dataset's size and a reasoning model's output lengths from the dataset's name."""
    entry = most_like(name)
    size = entry.questions // entry.datasets if entry else ASSUMED_SIZE
    lengths = entry.lengths if entry and entry.lengths else spread(hinted_length(name, None))
    return Part(name, (samples or size) * repeats, ASSUMED_PROMPT, lengths).limited_to(output_limit)


def longest_sequence(workload: Workload) -> int:
    return math.ceil(max(part.prompt_tokens + part.output_limit for part in workload))


def likely_context_length(workload: Workload) -> int:
    return longest_sequence(workload) + ROOM_FOR_A_PROMPT
