"""The result of one sample. The journal stores it, so a new field needs a default."""

from typing import Literal

import msgspec

Ending = Literal["stop", "length", "loop"]
# Keyed by vLLM's finish reason. "repetition" comes from vLLM's own repetition_detection option.
ENDINGS: dict[str, Ending] = {"stop": "stop", "length": "length", "repetition": "loop"}
# Stands in for an empty prediction, which would crash VLMEvalKitEvaluator. It has no capital
# letter, digit, "yes" or "no" that could be read as an answer.
UNANSWERED = "(unanswered)"
FinishReason = Literal["stop", "length", "loop", "budget", "prompt_too_long", "bad_input"]


class Outcome(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    text: str
    finish_reason: FinishReason
    output_tokens: int = 0
    prompt_tokens: int = 0
    # Whether the context length ended it, and not the output limit.
    hit_window: bool = False
    prompt_truncated: bool = False
    # None if the output has no thinking.
    thinking_tokens: int | None = None
    ended_in_thinking: bool = False
    forced_answer: bool = False
    loop_at: int | None = None
    # Whether it was repeating itself when it ran out of tokens, however briefly.
    looping_at_limit: bool = False
    # Whether the thinking has a dataset stop string, where unmodified OpenCompass would stop.
    stop_in_thinking: bool = False
    # For a scored prompt: the total log-probability of its last `scored_tokens` tokens.
    logprob: float | None = None
    scored_tokens: int = 0
    # Why nothing was generated.
    problem: str = ""
    # The answer's index in `text`, or None if there is no answer. UNSET in the oldest journals.
    answer_start: int | msgspec.UnsetType | None = msgspec.UNSET
    thinking_format: str = ""
    # How a forced answer ended, since `finish_reason` says why it was forced.
    forced_ending: FinishReason | None = None

    @property
    def looped(self) -> bool:
        return self.loop_at is not None or self.looping_at_limit

    @property
    def ending(self) -> FinishReason:
        return self.forced_ending or self.finish_reason
