"""One output as it grows, with its stop strings, thinking budget and loop detector.

The result depends only on the tokens, not on how they were batched. A trace is therefore restored
by feeding its saved tokens to a new one.
"""

import sys
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from opencompass_fastvllm.traces.lexicon import Lexicon
from opencompass_fastvllm.traces.loops import LoopDetector
from opencompass_fastvllm.traces.outcome import Ending, FinishReason, Outcome
from opencompass_fastvllm.traces.stops import StopSearch
from opencompass_fastvllm.traces.text import Decode, Hit, Needles, TokenText
from opencompass_fastvllm.traces.thinking import OnLoop, Thinking

NEVER = sys.maxsize
# Thinking is scanned this many tokens at a time, for speed. Tokens past a stop are dropped.
THINKING_STRIDE = 32
BLANKS_BEFORE_THINKING = 8


@dataclass(frozen=True)
class TraceRules:
    decode: Decode
    lexicon: Lexicon
    thinking: Thinking
    stops: Needles
    answer_stops: Needles
    on_loop: OnLoop = "stop"
    min_tokens: int = 0
    skip_special_tokens: bool = True
    keep_stop_text: bool = False


class Verdict(Enum):
    CONTINUE = auto()
    REDIRECTED = auto()  # an answer was forced, so the request must be resent with `tokens`
    FINISHED = auto()


class Phase(Enum):
    OPENING = auto()  # the model may still open its thinking
    THINKING = auto()
    ANSWER = auto()


class Trace:
    def __init__(self, rules: TraceRules, prompt: Sequence[int], limit: int) -> None:
        self.tokens = array("i")
        self.limit = limit
        self._rules = rules
        self._thinking = rules.thinking
        self._prompt = prompt
        self._text = TokenText(rules.decode, prompt, self.tokens, rules.skip_special_tokens)
        self._raw = TokenText(rules.decode, prompt, self.tokens, skip_special=False)
        self._stops = StopSearch(self._text, rules.stops, rules.answer_stops, rules.min_tokens)
        self._loops = None if rules.on_loop == "off" else LoopDetector(rules.lexicon, prompt)
        self._phase = Phase.OPENING
        self._scanned = 0
        self._close_at = NEVER
        self._thought_from: int | None = None
        self._thought_until: int | None = None
        self._closed_by: Hit | None = None
        self._forced: FinishReason | None = None
        self._reason: FinishReason = "length"
        self._loop_at: int | None = None
        self._stop: Hit | None = None
        self._ends_with_end_token = False
        if rules.thinking.opened_by_prompt:
            self._begin_thinking(0)

    def extend(self, tokens: Sequence[int], ending: Ending | None = None) -> Verdict:
        """Append tokens from the engine, and return what should happen to the request."""
        self.tokens.extend(tokens)
        if len(self.tokens) > self.limit:  # the prompt's images left less room than expected
            del self.tokens[self.limit :]
            ending = "length"
        end = len(self.tokens) - (ending == "stop" and len(tokens) > 0)
        last = ending is not None or end >= self.limit
        if self._phase is Phase.THINKING and not last:
            if end < min(self._scanned + THINKING_STRIDE, self._next_decision()):
                return Verdict.CONTINUE
        elif self._phase is Phase.OPENING and not self._read_opening(end, last):
            return Verdict.CONTINUE

        while True:
            if self._read(min(end, self._next_decision())):
                return Verdict.FINISHED
            if verdict := self._decide():
                return verdict
            if self._scanned == end:
                break
        if not last:
            return Verdict.CONTINUE
        self._ends_with_end_token = end < len(self.tokens)
        self._reason = ending or "length"
        if ending == "loop":
            self._loop_at = self._loop_at or end
        return Verdict.FINISHED

    def _next_decision(self) -> int:
        return min(self._close_at, self._loops.next_check if self._loops else NEVER)

    def _read_opening(self, end: int, last: bool) -> bool:
        """Check whether the output opens with thinking. Return False if it is too early to tell."""
        possible = [self._thinking, *self._thinking.alternatives]
        starts = [start for option in possible for start in option.format.starts]
        longest = BLANKS_BEFORE_THINKING + max(len(start.encode()) for start in starts)
        for count in range(1, min(end, longest) + 1):
            opening = self._raw.whole_characters(count).lstrip()
            for option in possible:
                if opening.startswith(option.format.starts):
                    self._thinking = option
                    self._begin_thinking(count)
                    return True
            if not any(start.startswith(opening) for start in starts):
                break
        else:
            if end < longest and not last:
                return False
        self._begin_answer(0)
        return True

    def _begin_thinking(self, position: int) -> None:
        self._phase, self._thought_from = Phase.THINKING, position
        close_at = self._thinking.close_at(position, self.limit)
        self._close_at = NEVER if close_at is None else close_at

    def _begin_answer(self, position: int) -> None:
        self._phase, self._close_at = Phase.ANSWER, NEVER
        self._stops.begin_answer(position)

    def _read(self, end: int) -> bool:
        """Scan up to `end` or to the end of the thinking.

        Return whether a stop string was found.
        """
        closed = None
        if self._phase is Phase.THINKING:
            since = max(self._scanned, self._thought_from or 0)
            closed = self._raw.find(self._thinking.end, since, end)
            end = closed.tokens if closed else end
        self._stop = self._stops.find(self._scanned, end)
        if self._stop:
            del self.tokens[self._stop.tokens :]
            self._reason = "stop"
            return True
        self._scanned = end
        if closed:
            self._thought_until, self._closed_by = end, closed
            self._begin_answer(end)
        return False

    def _decide(self) -> Verdict | None:
        """Apply the loop detector and the thinking budget at the scanned position."""
        position, on_loop = self._scanned, self._rules.on_loop
        if self._loops and position == self._loops.next_check and self._loops.check(self.tokens):
            self._loop_at, self._loops = self._loop_at or position, None
            can_close = self._thinking.can_close(position, self.limit)
            if on_loop == "answer" and self._phase is Phase.THINKING and can_close:
                return self._force_answer("loop")
            if on_loop != "record":
                del self.tokens[position:]
                self._reason = "loop"
                return Verdict.FINISHED
        return self._force_answer("budget") if position == self._close_at else None

    def _force_answer(self, reason: FinishReason) -> Verdict:
        thinking = self._thinking
        self._forced, self._thought_until = reason, self._scanned
        self.tokens[self._scanned :] = array("i", thinking.closing)
        self._scanned = len(self.tokens)
        self._closed_by = Hit("", self._scanned, 0)
        self._begin_answer(self._scanned)
        if thinking.answer_tokens:
            self.limit = min(self.limit, self._scanned + thinking.answer_tokens)
        if self._rules.on_loop != "off":
            self._loops = LoopDetector(self._rules.lexicon, self._prompt, start=self._scanned)
        return Verdict.REDIRECTED

    def outcome(self) -> Outcome:
        keep, total = self._rules.keep_stop_text, len(self.tokens)
        if self._stop:
            text = self._text.between(0, total)
            text = text[: len(text) - self._stop.tail + (len(self._stop.needle) if keep else 0)]
        else:
            text = self._text.whole_characters(total - (self._ends_with_end_token and not keep))
        thought_until = total if self._thought_until is None else self._thought_until
        thought = self._thought_from is not None
        return Outcome(
            text,
            self._forced if self._forced and self._reason != "loop" else self._reason,
            output_tokens=total,
            thinking_tokens=max(0, thought_until - (self._thought_from or 0)) if thought else None,
            ended_in_thinking=self._phase is Phase.THINKING,
            forced_answer=self._forced is not None,
            loop_at=self._loop_at,
            looping_at_limit=self._is_looping_at_limit(),
            stop_in_thinking=thought and self._passed_a_stop(thought_until),
            answer_start=self._answer_start(text) if thought else 0,
            thinking_format=self._thinking.format.name if thought else "",
            forced_ending=self._reason if self._forced else None,
        )

    def _is_looping_at_limit(self) -> bool:
        if self._reason != "length" or self._rules.on_loop == "off":
            return False
        return (self._loops or LoopDetector(self._rules.lexicon)).ends_in_loop(self.tokens)

    def _answer_start(self, text: str) -> int | None:
        if not (closed := self._closed_by):
            return None
        # The marker's last token may run on into the answer.
        overrun = closed.tail - len(closed.needle)
        closed_at = min(len(text), len(self._text.between(0, closed.tokens)) - overrun)
        return self._thinking.format.answer_after(text, closed_at, forced=bool(self._forced))

    def _passed_a_stop(self, thought_until: int) -> bool:
        stops = self._rules.answer_stops.strings
        thought = self._text.between(0, thought_until) if stops else ""
        return any(stop in thought for stop in stops)
