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
    """Text rendered by the chat template, which already includes any start token."""


class Passage(NamedTuple):
    tokens: "array[int]"
    scored: int  # how many of the last tokens are scored


class Scorer:
    def __init__(self, encoder: PromptEncoder) -> None:
        self._encoder = encoder

    def text(self, prompt: Prompt) -> str:
        """Return the text to score: a string unchanged, or a dialogue in the chat template."""
        if isinstance(prompt, str):
            return prompt
        if list(image_locations(self._encoder.to_messages(prompt))):
            raise ConfigError("Prompts with images cannot be scored. Use a _gen dataset.")
        return Rendered(self._encoder.transcript(prompt))

    def tokens(self, text: str, like: str | None = None) -> "array[int]":
        rendered = isinstance(text if like is None else like, Rendered)
        return self._encoder.tokenize(text, add_special_tokens=not rendered)

    def after(self, prompt: Prompt, skipped: int) -> Passage:
        """Return a passage that scores everything after the first `skipped` tokens."""
        tokens = self.tokens(self.text(prompt))
        return Passage(tokens, max(0, len(tokens) - max(1, skipped)))

    def ending(self, prompt: Prompt, continuation: str) -> Passage:
        """Return a passage that scores only `continuation`, at the end of the prompt."""
        text = self.text(prompt)
        tokens = self.tokens(text)
        if not text.endswith(continuation):
            count = len(self._encoder.tokenize(continuation))
        else:  # a token that spans the boundary counts as part of the continuation
            context = self.tokens(text.removesuffix(continuation), like=text)
            count = len(tokens) - common_length(context, tokens)
        return Passage(tokens, max(0, min(count, len(tokens) - 1)))


def log_likelihoods(outcomes: Sequence[Outcome]) -> list[float]:
    return [-math.inf if outcome.logprob is None else outcome.logprob for outcome in outcomes]


def mean_losses(outcomes: Sequence[Outcome]) -> list[float]:
    totals = log_likelihoods(outcomes)
    return [
        -total / max(1, outcome.scored_tokens)
        for total, outcome in zip(totals, outcomes, strict=True)
    ]
