"""Classifies tokens as words, numbers or line ends, decoding each token once."""

from collections.abc import Sequence
from typing import NamedTuple

from opencompass_fastvllm.traces.text import INCOMPLETE_CHARACTER, Decode


class TokenKind(NamedTuple):
    stem: str  # without spaces or case
    is_word: bool
    is_number: bool
    ends_line: bool


class Lexicon(dict[int, TokenKind]):
    def __init__(self, decode: Decode) -> None:
        self._decode = decode

    def text(self, tokens: Sequence[int]) -> str:
        """Decode tokens together, since one character can take several."""
        return self._decode(list(tokens), skip_special_tokens=False)

    def __missing__(self, token: int) -> TokenKind:
        text = self.text([token])
        # A partial character is nearly always part of a word in a multi-byte script.
        is_word = any(char.isalpha() or char == INCOMPLETE_CHARACTER for char in text)
        is_number = any(char.isdigit() for char in text)
        self[token] = TokenKind(text.strip().casefold(), is_word, is_number, "\n" in text)
        return self[token]
