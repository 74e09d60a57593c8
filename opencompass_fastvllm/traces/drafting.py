"""A CPU replay of our n-gram speculative decoding, which docs/speed.md explains.

The draft token is chosen by a weighted vote among the tokens that followed the same context
earlier. The engine runs this rule on the GPU, and a test checks that the two agree.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

DRAFTS = 8
# A level is one n-gram order, looked up either in the sample's own text or in all samples' text.
ORDERS = (1, 2, 3, 4, 6, 9, 14, 24)
LEVEL_ORDERS = (*ORDERS, *ORDERS)
LEVEL_IS_OWN = (True,) * len(ORDERS) + (False,) * len(ORDERS)
# Each of a level's n entries has a vote of weight / (n + damping). Fitted by
# benchmarks.fit_drafter, so that a token's share of the votes is its chance of being next.
WEIGHTS = (1, 1.9, 1.8, 2.7, 10, 38, 1700, 0.13, 0.6, 0.87, 1, 1.3, 3.7, 2.3, 0.014, 0.31)
DAMPING = (1.5, 2, 1.6, 1.2, 3.8, 10, 130, 3.9, 1.1, 1.8, 2, 1.7, 4.4, 2.5, 15, 1.8)
UNSEEN_VOTE = 1.0

# A context has this many slots, and new entries overwrite old ones, so memory is fixed.
SLOTS = 16
TABLE_SIZE = 1 << 25
# An entry packs a token with a tag, which distinguishes contexts that hash to the same slots.
TOKEN_BITS = 19
TOKEN_FACTOR, AGE_FACTOR, MIX_FACTOR = 0x2545F491, 0x3C6EF35F, 0x45D9F3B
POSITIONS_AT_ONCE = 2048

Hashes = NDArray[np.uint32]
Integers = NDArray[np.int64]


class Entries(NamedTuple):
    """The table entries that a text's contexts matched, each with the position of its lookup."""

    position: Integers
    level: Integers
    token: Integers
    level_size: Integers


def mix(values: Hashes) -> Hashes:
    for _ in range(2):
        values = (values ^ (values >> np.uint32(16))) * np.uint32(MIX_FACTOR)
    return values ^ (values >> np.uint32(16))


def _tags(contexts: Hashes) -> Hashes:
    """Return each context's tag. A tag is never 0, which means an empty slot."""
    return (mix(contexts) >> np.uint32(TOKEN_BITS + 1)) + np.uint32(1)


def _contexts(tokens: Hashes, sample_id: int) -> Hashes:
    """Return a hash of the preceding tokens for each position and level."""
    padded = np.concatenate([np.zeros(ORDERS[-1], np.uint32), tokens]) * np.uint32(TOKEN_FACTOR)
    total: Hashes = np.zeros(len(tokens), np.uint32)
    sums = {}
    for age in range(1, ORDERS[-1] + 1):
        earlier = padded[ORDERS[-1] - age : len(padded) - age]
        total = sums[age] = total + mix(earlier + np.uint32(age * AGE_FACTOR % 2**32))
    salts = np.array(LEVEL_IS_OWN, np.uint32) * np.uint32(sample_id)
    return mix(np.stack([sums[order] for order in LEVEL_ORDERS], axis=1) + salts)


class Memory:
    """The hash table of which tokens followed which contexts."""

    def __init__(self, size: int = TABLE_SIZE) -> None:
        self._table = np.zeros(size, np.uint32)
        self._samples_seen = 0

    def read_and_learn(self, text: Sequence[int]) -> list[Entries]:
        """Look up every position of `text` and add it to the table.

        Each lookup sees only the positions before it.
        """
        self._samples_seen += 1
        tokens = np.array(text, np.uint32)
        contexts = _contexts(tokens, self._samples_seen)
        starts = range(0, len(tokens), POSITIONS_AT_ONCE)
        parts = (slice(start, start + POSITIONS_AT_ONCE) for start in starts)
        return [self._process_batch(part.start, tokens[part], contexts[part]) for part in parts]

    def _process_batch(self, start: int, tokens: Hashes, contexts: Hashes) -> Entries:
        count = len(tokens)
        first = (contexts % np.uint32(len(self._table) // SLOTS)).astype(np.int64) * SLOTS
        tags, times = _tags(contexts), np.arange(count)
        # The slot depends on the position, so text that is recomputed after preemption counts once.
        places = first + (mix((start + times).astype(np.uint32)) % SLOTS)[:, None]
        entries = (tags << np.uint32(TOKEN_BITS) | tokens[:, None]).ravel()

        seen: Hashes = self._table.reshape(-1, SLOTS)[first // SLOTS].reshape(-1, SLOTS)
        seen = _with_earlier_writes(seen, places.ravel(), entries)
        self._table[places.ravel()] = entries

        seen = seen.reshape(count, -1, SLOTS)
        found = seen >> np.uint32(TOKEN_BITS) == tags[:, :, None]
        position, level, _ = np.nonzero(found)
        token = (seen[found] % (1 << TOKEN_BITS)).astype(np.int64)
        return Entries(start + position, level, token, found.sum(axis=2)[position, level])


def _with_earlier_writes(seen: Hashes, places: Integers, entries: Hashes) -> Hashes:
    """Update each lookup with the earlier writes of the same batch.

    Lookup i and write i use the same group of slots.
    """
    order = np.argsort(places // SLOTS, kind="stable")
    slots, rows = places[order] // SLOTS, np.arange(len(order))
    latest: NDArray[np.int32] = np.full((len(order) + 1, SLOTS), -1, np.int32)
    latest[rows + 1, places[order] % SLOTS] = rows
    latest = np.maximum.accumulate(latest)[:-1]
    overwritten = latest >= np.searchsorted(slots, slots)[:, None]
    seen[order] = np.where(overwritten, entries[order][latest], seen[order])
    return seen


def draft_tokens(memory: Memory, text: Sequence[int]) -> Integers:
    """Return the draft token for each position. A tie goes to the lowest token id."""
    best = np.zeros(len(text), np.int64)
    for found in memory.read_and_learn(text):
        votes = np.take(WEIGHTS, found.level) / (found.level_size + np.take(DAMPING, found.level))
        pairs, pair = np.unique(found.position << TOKEN_BITS | found.token, return_inverse=True)
        ranked = pairs[np.argsort(-np.bincount(pair, votes), kind="stable")][::-1]
        best[ranked >> TOKEN_BITS] = ranked % (1 << TOKEN_BITS)
    return best


def decode_steps(memory: Memory, prompt: Sequence[int], output: Sequence[int]) -> int:
    """Return how many decode steps speculative decoding needs to generate `output`.

    Each step yields its accepted draft tokens and one more token.
    """
    right = draft_tokens(memory, [*prompt, *output])[len(prompt) :] == np.array(output, np.int64)
    steps, accepted = 0, DRAFTS  # the prefill step has no draft tokens
    for is_right in right[:-1].tolist():
        accepted = accepted + 1 if is_right and accepted < DRAFTS else 0
        steps += not accepted
    return steps + bool(len(output))
