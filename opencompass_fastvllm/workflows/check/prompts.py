"""The requests that a check sends to its engines."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opencompass_fastvllm.fidelity.outputs import CheckedOutput
from opencompass_fastvllm.fidelity.questions import QUESTIONS, UNSEEN_QUESTIONS
from opencompass_fastvllm.replicas.protocol import Ready, Request

LONGEST_OUTPUT = 768
# Outputs end at different times, so the steps pass through many batch sizes.
LENGTH_SHARES = (1, 0.25, 0.75, 0.5)
LONG_PROMPTS = 4
MOST_TIMED_SEQUENCES = 48
KV_SHARE = 0.95


class Prompts:
    """Builds the requests. Long prompts are padded with the model's own earlier outputs."""

    def __init__(
        self,
        encode: Callable[[str], Sequence[int]],
        sampling: Mapping[str, Any],
        tokens: int,
        context: int,
        context_length: int | None,
    ) -> None:
        self._encode, self._sampling = encode, sampling
        self._longest = math.ceil(min(LONGEST_OUTPUT, tokens / 8, (context_length or math.inf) / 4))
        self._count = math.ceil(tokens / self._longest / sum(LENGTH_SHARES)) * len(LENGTH_SHARES)
        self.context = (
            min(context, context_length - self._longest - 1) if context_length else context
        )
        self._filler: list[int] = []

    @property
    def length_needed(self) -> int:
        """The context length that the longest request needs."""
        longest_question = max(
            len(self._encode(question)) for question in (*QUESTIONS, *UNSEEN_QUESTIONS)
        )
        return max(self.context, longest_question) + self._longest + 1

    def short(self) -> list[Request]:
        return [self._checked(number, 0) for number in range(LONG_PROMPTS, self._count)]

    def fill_with(self, outputs: Sequence[CheckedOutput]) -> None:
        self._filler = [
            token for output in outputs for token in output.prompt + output.tokens.tolist()
        ]

    def long(self) -> list[Request]:
        contexts = (self.context >> number for number in range(LONG_PROMPTS))
        return list(itertools.starmap(self._checked, enumerate(contexts)))

    def timed(self, capacity: Ready) -> list[Request]:
        """Return as many requests as the engine's KV cache holds at once."""
        fit = int(KV_SHARE * capacity.kv_tokens / capacity.footprint.at(self.length_needed))
        count = max(1, min(fit, capacity.max_sequences, MOST_TIMED_SEQUENCES))
        return [
            self._request(number, UNSEEN_QUESTIONS, self.context, self._longest)
            for number in range(count)
        ]

    def _checked(self, number: int, context: int) -> Request:
        length = math.ceil(self._longest * LENGTH_SHARES[number % len(LENGTH_SHARES)])
        return self._request(number, QUESTIONS, context, length)

    def _request(self, number: int, questions: Sequence[str], context: int, length: int) -> Request:
        question = list(self._encode(questions[number % len(questions)]))
        # Each starts at a different offset, or prefix caching would share their KV cache.
        start = number * len(self._filler) // MOST_TIMED_SEQUENCES
        filler = itertools.cycle(self._filler[start:] + self._filler[:start])
        prompt = [*itertools.islice(filler, max(0, context - len(question))), *question]
        own = {"seed": number, "max_tokens": length, "ignore_eos": True}
        return Request(number, prompt, {**self._sampling, **own})
