"""Wraps Mistral's own tokenizer in the Hugging Face interface that we and OpenCompass use."""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import Any

# vLLM leaves these in an output's text when it skips special tokens.
NEVER_SKIPPED = ("[THINK]", "[/THINK]", "[TOOL_CALLS]")


def adapted(tokenizer: Any) -> Any:
    """Wrap a Mistral tokenizer, and return any other unchanged.

    Mistral's tokenizer arrives inside transformers' wrapper, which may be inside vLLM's.
    """
    inner = getattr(getattr(tokenizer, "transformers_tokenizer", tokenizer), "tokenizer", None)
    instruct = getattr(inner, "instruct_tokenizer", None)
    return MistralTokenizer(tokenizer, instruct.tokenizer) if instruct else tokenizer


class MistralTokenizer:
    chat_template = None

    def __init__(self, loaded: Any, plain: Any) -> None:
        self.loaded = loaded
        self._plain = plain  # never parses text as a control token
        self._names = {token: str(plain.id_to_piece(token)) for token in loaded.all_special_ids}
        self._ids = {name: token for token, name in self._names.items()}
        self._skipped = {token for token, name in self._names.items() if name not in NEVER_SKIPPED}
        longest_first = sorted(self._ids, key=len, reverse=True)
        self._control = re.compile(f"({'|'.join(map(re.escape, longest_first))})")
        self.eos_token_id: int = plain.eos_id
        self.eos_token = self._names[plain.eos_id]

    def get_vocab(self) -> dict[str, int]:
        return dict(self.loaded.get_vocab())

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        """Encode text.

        With `add_special_tokens`, the text is a user's and is taken literally. Without it, the text
        is a rendered prompt, whose control tokens are parsed.
        """
        if add_special_tokens:
            return list(self._plain.encode(text, bos=True, eos=False))
        tokens: list[int] = []
        for piece in filter(None, self._control.split(text)):
            if piece in self._ids:
                tokens.append(self._ids[piece])
            else:
                tokens += self._plain.encode(piece, bos=False, eos=False)
        return tokens

    def decode(self, ids: int | Iterable[int], /, *, skip_special_tokens: bool = False) -> str:
        """Decode tokens. Mistral's own method returns raw pieces when it keeps control tokens."""
        tokens = [ids] if isinstance(ids, int) else ids
        if skip_special_tokens:
            tokens = [token for token in tokens if token not in self._skipped]
        return "".join(
            "".join(self._names[token] for token in run)
            if is_control
            else self._plain.decode(list(run))
            for is_control, run in groupby(tokens, self._names.__contains__)
        )
