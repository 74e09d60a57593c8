"""A model's thinking format and thinking budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from opencompass_fastvllm.traces.formats import Format
from opencompass_fastvllm.traces.text import Needles

OnLoop = Literal["stop", "answer", "record", "off"]
Budget = int | Literal["auto"] | None
DEFAULT_ANSWER_TOKENS = 2048


@dataclass(frozen=True)
class Thinking:
    format: Format
    opened_by_prompt: bool = False
    # The tokens that force an answer: the closing phrase and the end marker.
    closing: Sequence[int] = ()
    budget: Budget = None
    answer_tokens: int | None = None
    # Other formats to try, since an output may open with one that the model's files do not show.
    alternatives: Sequence["Thinking"] = ()

    @cached_property
    def end(self) -> Needles:
        return Needles(self.format.ends)

    def close_at(self, begun_at: int, limit: int) -> int | None:
        """Return the output position at which to force an answer, or None if there is none."""
        if self.budget is None:
            return None
        if self.budget != "auto" and self.can_close(begun_at + self.budget, limit):
            return begun_at + self.budget
        reserve = self.answer_tokens or DEFAULT_ANSWER_TOKENS
        leaves_thought = begun_at + len(self.closing) + reserve < limit
        if not (self.budget == "auto" and self.answer_tokens and leaves_thought):
            reserve = max(1, min(reserve, limit // 4))
        latest = max(begun_at, limit - len(self.closing) - reserve)
        return latest if self.can_close(latest, limit) else None

    def can_close(self, position: int, limit: int) -> bool:
        return position + len(self.closing) < limit
