"""Finds the stop string that ends an output."""

from opencompass_fastvllm.traces.text import Hit, Needles, TokenText


class StopSearch:
    """Searches for stop strings: `anywhere` in the whole output, and `in_answer` in the answer."""

    __slots__ = ("_answer_at", "_anywhere", "_in_answer", "_in_blanks", "_min_tokens", "_text")

    def __init__(
        self, text: TokenText, anywhere: Needles, in_answer: Needles, min_tokens: int
    ) -> None:
        self._text = text
        self._anywhere = anywhere
        self._in_answer = in_answer
        self._min_tokens = min_tokens
        self._answer_at: int | None = None
        self._in_blanks = False

    def begin_answer(self, position: int) -> None:
        self._answer_at = position
        # Skip the blank lines after thinking. With no thinking, match unmodified OpenCompass.
        self._in_blanks = position > 0

    def find(self, scanned: int, end: int) -> Hit | None:
        scanned = max(scanned, self._min_tokens)
        hit = self._text.find(self._anywhere, scanned, end)
        if self._answer_at is None or not self._in_answer.strings:
            return hit
        while self._in_blanks and self._answer_at < end:
            self._in_blanks = not self._text.between(self._answer_at, self._answer_at + 1).strip()
            self._answer_at += self._in_blanks
        floor = self._answer_at
        other = self._text.find(self._in_answer, max(scanned, floor), end, floor)
        return min(
            filter(None, (hit, other)), key=lambda match: (match.tokens, -match.tail), default=None
        )
