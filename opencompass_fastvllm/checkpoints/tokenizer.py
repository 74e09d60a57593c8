"""Loads a tokenizer for encoding and decoding, with or without an engine."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from opencompass_fastvllm.checkpoints import hubs, mistral, remote_code
from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.traces.text import Decode

FAST_FILE = "tokenizer.json"


class Tokenizer(NamedTuple):
    encode: Callable[[str], list[int]]
    decode: Decode


def load_tokenizer(name: str, trust_remote_code: bool = False) -> Tokenizer:
    """Load a tokenizer, from tokenizer.json if possible, which is much faster than transformers."""
    try:
        path = hubs.locate(name, marker=FAST_FILE)
    except ConfigError:
        hubs.locate(name, marker="tokenizer_config.json")
        path = None
    if own_class := remote_code.tokenizer_code(name):
        if not trust_remote_code:
            raise ConfigError(remote_code.needs_trust(name, own_class))
        path = None
    try:
        tokenizer = _load_fast(path) if path else _load_slow(name, trust_remote_code)
    except Exception as error:
        raise ConfigError(
            f"The tokenizer of {name} does not load: {type(error).__name__}: {error}. "
            f"Name a model that has a valid {FAST_FILE}."
        ) from error
    require_vocabulary(name, *tokenizer)
    return tokenizer


def require_vocabulary(name: str, encode: Callable[[str], Sequence[int]], decode: Decode) -> None:
    """Raise if the tokenizer has no vocabulary.

    Without a vocabulary file, transformers silently builds a tokenizer of special tokens only.
    """
    read = decode(list(encode("What is 2 + 2?")), skip_special_tokens=True)
    if not any(map(str.isalnum, read)):
        raise ConfigError(
            f"The tokenizer of {name} has no vocabulary, so every prompt would be empty. Copy its "
            f"{FAST_FILE} or its other vocabulary files there."
        )


def _load_fast(path: Path) -> Tokenizer:
    import tokenizers

    fast = tokenizers.Tokenizer.from_file(str(path / FAST_FILE if path.is_dir() else path))
    fast.no_truncation()
    fast.no_padding()
    return Tokenizer(lambda text: fast.encode(text, add_special_tokens=False).ids, fast.decode)


def _load_slow(name: str, trust_remote_code: bool) -> Tokenizer:
    from transformers import AutoTokenizer

    slow = AutoTokenizer.from_pretrained(
        hubs.resolve(name, weights=False), trust_remote_code=trust_remote_code
    )
    slow = mistral.adapted(slow)
    return Tokenizer(lambda text: slow.encode(text, add_special_tokens=False), decoder(slow))


def decoder(tokenizer: Any) -> Decode:
    """Return a function that decodes as vLLM does: with no space clean-up, in Rust if possible."""
    if isinstance(tokenizer, mistral.MistralTokenizer):
        return tokenizer.decode
    if backend := getattr(tokenizer, "backend_tokenizer", None):
        fast: Decode = backend.decode
        return fast

    def slow(ids: list[int], /, *, skip_special_tokens: bool) -> str:
        pieces = tokenizer.convert_ids_to_tokens(ids, skip_special_tokens=skip_special_tokens)
        return str(tokenizer.convert_tokens_to_string([piece for piece in pieces if piece]))

    return slow
