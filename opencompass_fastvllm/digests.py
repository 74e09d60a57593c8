"""Stable hashes. Stored journals and seeds depend on them, so they must never change."""

import hashlib
import json
import sys
from array import array
from collections.abc import Iterable, Sequence


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()


def digest_json(value: object) -> str:
    return digest(json.dumps(value, sort_keys=True).encode())


def digest_tokens(tokens: Sequence[int]) -> str:
    packed = array("i", tokens)
    if sys.byteorder == "big":
        packed.byteswap()
    return digest(packed.tobytes())


def digest_prompts(prompts: Iterable[str]) -> str:
    """Combine prompt digests. Duplicates are ignored, so the number of repeats has no effect."""
    return digest_json(list(dict.fromkeys(prompts)))


def derive_seed(*parts: str | int) -> int:
    """Return a seed that fits in a signed 64-bit integer, which every engine accepts."""
    return int(digest_json(parts), 16) >> 1
