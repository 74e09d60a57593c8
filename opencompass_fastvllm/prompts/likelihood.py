"""Perplexity and log-likelihood, from the log-probabilities of a prompt's own tokens."""

import math
from array import array
from collections.abc import Sequence
from typing import NamedTuple

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.prompts.encoder import Prompt, PromptEncoder
from opencompass_fastvllm.prompts.image_sources import image_locations
from opencompass_fastvllm.traces.outcome import Outcome
from opencompass_fastvllm.traces.repetition import common_length


class Rendered(str):
    """Text from the chat template, which has written any start token itself."""


class Passage(NamedTuple):
    tokens: "array[int]"
    scored: int  # how many of them count, from the end


class Scorer:
    def __init__(self, encoder: PromptEncoder) -> None:
        self._encoder = encoder

    def text(self, prompt: Prompt) -> str:
        """A string is scored as it is, and a dialogue in the chat template."""
        if isinstance(prompt, str):
            return prompt
        if list(image_locations(self._encoder.to_messages(prompt))):
            raise ConfigError("Prompts with images cannot be scored. Use a _gen dataset.")
        return Rendered(self._encoder.transcript(prompt))

    def tokens(self, text: str, like: str | None = None) -> "array[int]":
        rendered = isinstance(text if like is None else like, Rendered)
        return self._encoder.tokenize(text, add_special_tokens=not rendered)

    def after(self, prompt: Prompt, skipped: int) -> Passage:
        tokens = self.tokens(self.text(prompt))
        return Passage(tokens, max(0, len(tokens) - max(1, skipped)))

    def ending(self, prompt: Prompt, continuation: str) -> Passage:
        text = self.text(prompt)
        tokens = self.tokens(text)
        if not text.endswith(continuation):
            count = len(self._encoder.tokenize(continuation))
        else:  # a token may straddle the seam, and then it counts
            context = self.tokens(text.removesuffix(continuation), like=text)
            count = len(tokens) - common_length(context, tokens)
        return Passage(tokens, max(0, min(count, len(tokens) - 1)))


def log_likelihoods(outcomes: Sequence[Outcome]) -> list[float]:
    return [-math.inf if it.logprob is None else it.logprob for it in outcomes]


def mean_losses(outcomes: Sequence[Outcome]) -> list[float]:
    totals = log_likelihoods(outcomes)
    return [-total / max(1, it.scored_tokens) for total, it in zip(totals, outcomes, strict=True)]
