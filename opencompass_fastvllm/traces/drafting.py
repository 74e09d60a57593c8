"""The drafter's rule: vote for what followed the same context before. docs/speed.md explains it.

The engine runs it on the GPU, and this replays it on the CPU. A test holds the two equal.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

DRAFTS = 8
# A level is a length of context, in one sample's own text or in everyone's.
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
# An entry is a token, under a tag that tells its context from the others in that slot.
TOKEN_BITS = 19
TOKEN_FACTOR, AGE_FACTOR, MIX_FACTOR = 0x2545F491, 0x3C6EF35F, 0x45D9F3B
POSITIONS_AT_ONCE = 2048

Hashes = NDArray[np.uint32]
Integers = NDArray[np.int64]


class Entries(NamedTuple):
    """Those that a row's contexts found, each with the position that it was looked up for."""

    position: Integers
    level: Integers
    token: Integers
    level_size: Integers


def mix(values: Hashes) -> Hashes:
    for _ in range(2):
        values = (values ^ (values >> np.uint32(16))) * np.uint32(MIX_FACTOR)
    return values ^ (values >> np.uint32(16))


def _tags(contexts: Hashes) -> Hashes:
    """Never 0, which marks an empty slot."""
    return (mix(contexts) >> np.uint32(TOKEN_BITS + 1)) + np.uint32(1)


def _contexts(tokens: Hashes, author: int) -> Hashes:
    """By position and level, a hash of the tokens before that position."""
    padded = np.concatenate([np.zeros(ORDERS[-1], np.uint32), tokens]) * np.uint32(TOKEN_FACTOR)
    total: Hashes = np.zeros(len(tokens), np.uint32)
    sums = {}
    for age in range(1, ORDERS[-1] + 1):
        earlier = padded[ORDERS[-1] - age : len(padded) - age]
        total = sums[age] = total + mix(earlier + np.uint32(age * AGE_FACTOR % 2**32))
    salts = np.array(LEVEL_IS_OWN, np.uint32) * np.uint32(author)
    return mix(np.stack([sums[order] for order in LEVEL_ORDERS], axis=1) + salts)


class Memory:
    def __init__(self, size: int = TABLE_SIZE) -> None:
        self._table = np.zeros(size, np.uint32)
        self._authors = 0

    def read_and_learn(self, text: Sequence[int]) -> list[Entries]:
        """Each position sees only what came before it."""
        self._authors += 1
        tokens = np.array(text, np.uint32)
        contexts = _contexts(tokens, self._authors)
        starts = range(0, len(tokens), POSITIONS_AT_ONCE)
        parts = (slice(start, start + POSITIONS_AT_ONCE) for start in starts)
        return [self._pass(part.start, tokens[part], contexts[part]) for part in parts]

    def _pass(self, start: int, tokens: Hashes, contexts: Hashes) -> Entries:
        count = len(tokens)
        first = (contexts % np.uint32(len(self._table) // SLOTS)).astype(np.int64) * SLOTS
        tags, times = _tags(contexts), np.arange(count)
        # By position, so that text which is read again after a preemption counts once.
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
    """Lookup i and write i share their slots. Gives each lookup the writes that preceded it."""
    order = np.argsort(places // SLOTS, kind="stable")
    slots, rows = places[order] // SLOTS, np.arange(len(order))
    latest: NDArray[np.int32] = np.full((len(order) + 1, SLOTS), -1, np.int32)
    latest[rows + 1, places[order] % SLOTS] = rows
    latest = np.maximum.accumulate(latest)[:-1]
    overwritten = latest >= np.searchsorted(slots, slots)[:, None]
    seen[order] = np.where(overwritten, entries[order][latest], seen[order])
    return seen


def guesses(memory: Memory, text: Sequence[int]) -> Integers:
    """The draft for each position. A tie goes to the lowest token."""
    best = np.zeros(len(text), np.int64)
    for found in memory.read_and_learn(text):
        votes = np.take(WEIGHTS, found.level) / (found.level_size + np.take(DAMPING, found.level))
        pairs, pair = np.unique(found.position << TOKEN_BITS | found.token, return_inverse=True)
        ranked = pairs[np.argsort(-np.bincount(pair, votes), kind="stable")][::-1]
        best[ranked >> TOKEN_BITS] = ranked % (1 << TOKEN_BITS)
    return best


def steps_to_say(memory: Memory, prompt: Sequence[int], output: Sequence[int]) -> int:
    """A step gives one token of its own, after the drafts that were right."""
    right = guesses(memory, [*prompt, *output])[len(prompt) :] == np.array(output, np.int64)
    steps, accepted = 0, DRAFTS  # the prompt's own step has no drafts
    for is_right in right[:-1].tolist():
        accepted = accepted + 1 if is_right and accepted < DRAFTS else 0
        steps += not accepted
    return steps + bool(len(output))
