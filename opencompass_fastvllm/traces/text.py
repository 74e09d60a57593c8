"""Reads a token stream as text, with no decoder state to save or restore."""

import functools
from collections.abc import Sequence, Set
from typing import NamedTuple, Protocol

INCOMPLETE_CHARACTER = "\ufffd"
# Enough context to decode a leading space, or a character that spans several tokens.
CONTEXT_TOKENS = 4
SCAN_TOKENS = 64


class Decode(Protocol):
    def __call__(self, ids: list[int], /, *, skip_special_tokens: bool) -> str: ...


def is_special(decode: Decode, token: int) -> bool:
    return decode([token], skip_special_tokens=True) != decode([token], skip_special_tokens=False)


def keeping(kept: Set[int], decode: Decode) -> Decode:
    """Wrap `decode` so that it never skips the special tokens in `kept`."""
    is_dropped = functools.cache(lambda token: token not in kept and is_special(decode, token))

    def decode_keeping(ids: list[int], /, *, skip_special_tokens: bool) -> str:
        if not skip_special_tokens or kept.isdisjoint(ids):
            return decode(ids, skip_special_tokens=skip_special_tokens)
        return decode([token for token in ids if not is_dropped(token)], skip_special_tokens=False)

    return decode_keeping if kept else decode


class Hit(NamedTuple):
    """The first occurrence of a string in an output."""

    needle: str
    tokens: int  # the fewest tokens whose text holds it
    tail: int  # characters from its start to the end of those tokens' text


class Needles:
    """A set of strings to search for."""

    def __init__(self, strings: Sequence[str]) -> None:
        self.strings = tuple(strings)
        # A token holds at least one byte, so no match spans more tokens than this.
        self.span = max((len(string.encode()) for string in strings), default=0)


class TokenText:
    """A text view of an output's token list, which the owner may extend or truncate."""

    __slots__ = ("_context", "_decode", "_skip_special", "_tokens")

    def __init__(
        self, decode: Decode, prompt: Sequence[int], tokens: Sequence[int], skip_special: bool
    ) -> None:
        self._decode = decode
        self._context = list(prompt[-CONTEXT_TOKENS:])
        self._tokens = tokens
        self._skip_special = skip_special

    def between(self, start: int, end: int) -> str:
        decode, skip = self._decode, self._skip_special
        ids = list(self._tokens[start:end])
        if start:
            return decode(ids, skip_special_tokens=skip)
        # SentencePiece drops the first token's space unless something comes before it.
        known = decode(self._context, skip_special_tokens=skip)
        return decode(self._context + ids, skip_special_tokens=skip)[len(known) :]

    def whole_characters(self, end: int) -> str:
        """Decode the first `end` tokens, dropping an incomplete last character as vLLM does."""
        for dropped in range(min(end, CONTEXT_TOKENS) + 1):
            text = self.between(0, end - dropped)
            if not text.endswith(INCOMPLETE_CHARACTER):
                break
        return text

    def find(self, needles: Needles, scanned: int, end: int, floor: int = 0) -> Hit | None:
        """Return the first match that ends after token `scanned` and no later than token `end`.

        With a `floor`, the search starts at that token and skips leading whitespace.
        """
        if not needles.strings:
            return None
        for start in range(scanned, end, SCAN_TOKENS):
            first = max(floor, start - needles.span - 1)
            last = min(end, start + SCAN_TOKENS)
            text = self.between(first, last)
            for needle in needles.strings:
                if needle in text:
                    if hit := self._locate(needles, first, start, last, 0 < floor == first):
                        return hit
                    break
        return None

    def _locate(
        self, needles: Needles, first: int, scanned: int, last: int, skip_blanks: bool
    ) -> Hit | None:
        seen = len(self.between(first, scanned).rstrip(INCOMPLETE_CHARACTER))
        for count in range(scanned + 1, last + 1):
            text = self.between(first, count)
            blanks = len(text) - len(text.lstrip()) if skip_blanks else 0
            matches = [
                (index, needle)
                for needle in needles.strings
                if (index := text.find(needle, max(blanks, seen - len(needle) + 1))) >= 0
            ]
            if matches:
                index, needle = min(matches)
                return Hit(needle, count, len(text) - index)
        return None
