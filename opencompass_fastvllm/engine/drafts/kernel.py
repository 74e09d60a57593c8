"""The algorithm of traces/drafting.py as a GPU kernel, which the host never waits for."""

import torch
import triton
import triton.language as tl

from opencompass_fastvllm.traces import drafting

LEVELS = tl.constexpr(len(drafting.LEVEL_ORDERS))
SLOTS = tl.constexpr(drafting.SLOTS)
RING = tl.constexpr(triton.next_power_of_2(drafting.ORDERS[-1]))
TOKEN_BITS = tl.constexpr(drafting.TOKEN_BITS)
TOKEN_FACTOR = tl.constexpr(drafting.TOKEN_FACTOR)
AGE_FACTOR = tl.constexpr(drafting.AGE_FACTOR)
MIX_FACTOR = tl.constexpr(drafting.MIX_FACTOR)
TOKEN_MASK = tl.constexpr((1 << drafting.TOKEN_BITS) - 1)
UNSEEN_VOTE = tl.constexpr(drafting.UNSEEN_VOTE)
# Right guesses assumed at the start, so that a few wrong ones do not stop the drafting.
ADVANCE_TRUST = tl.constexpr(50.0)


@triton.jit
def _mix(values: tl.tensor) -> tl.tensor:
    values = values.to(tl.uint32)
    values = (values ^ (values >> 16)) * MIX_FACTOR
    values = (values ^ (values >> 16)) * MIX_FACTOR
    return values ^ (values >> 16)


@triton.jit
def _contexts(ring: tl.tensor, place: tl.tensor, orders: tl.tensor, salts: tl.tensor) -> tl.tensor:
    """`ring` has the tokens before `place`, each at its own place modulo RING."""
    age = ((place - 1 - tl.arange(0, RING)) & (RING - 1)) + 1
    hashes = _mix(ring.to(tl.uint32) * TOKEN_FACTOR + age.to(tl.uint32) * AGE_FACTOR)
    within = (age[None, :] <= orders[:, None]).to(tl.uint32)
    return _mix(tl.sum(hashes[None, :] * within, 1) + salts)


@triton.jit
def _tags(contexts: tl.tensor) -> tl.tensor:
    return ((_mix(contexts) >> (TOKEN_BITS + 1)) + 1).to(tl.int32)


@triton.jit
def _slot(place: tl.tensor) -> tl.tensor:
    return (_mix(place) % SLOTS).to(tl.int32)


@triton.jit
def learn_and_draft(
    texts: tl.tensor, text_stride: tl.tensor, lengths: tl.tensor, batch: tl.tensor,
    authors: tl.tensor, learned: tl.tensor, table: tl.tensor, levels: tl.tensor,
    last_guess: tl.tensor, last_chance: tl.tensor, record: tl.tensor,
    drafts: tl.tensor, chances: tl.tensor,
    BUCKETS: tl.constexpr, DRAFTS: tl.constexpr, DRAFTS_PADDED: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0)
    request = tl.load(batch + row).to(tl.int64)
    text, length = texts + request * text_stride, tl.load(lengths + request)
    level, slots, spots = tl.arange(0, LEVELS), tl.arange(0, SLOTS), tl.arange(0, RING)
    orders = tl.load(levels + level).to(tl.int32)
    salts = (tl.load(levels + LEVELS + level).to(tl.int32) * tl.load(authors + request)).to(
        tl.uint32
    )
    weights, damping = tl.load(levels + 2 * LEVELS + level), tl.load(levels + 3 * LEVELS + level)

    # The votes were fitted on reasoning. Text that is harder to guess earns them less trust.
    start = tl.load(learned + request)
    trust = (tl.load(record) + ADVANCE_TRUST) / (tl.load(record + 1) + ADVANCE_TRUST)
    trust = tl.minimum(trust, 1.0).to(tl.float32)
    if (start > 0) & (start < length):
        was_right = tl.load(last_guess + request) == tl.load(text + start)
        tl.atomic_add(record, was_right.to(tl.float64))
        tl.atomic_add(record + 1, tl.load(last_chance + request).to(tl.float64))

    earlier = start - 1 - ((start - 1 - spots) & (RING - 1))
    ring = tl.load(text + earlier, mask=earlier >= 0, other=0)
    for place in range(start, length):
        token = tl.load(text + place)
        at = start * 0 + place
        contexts = _contexts(ring, at, orders, salts)
        first = (contexts % BUCKETS).to(tl.int32) * SLOTS
        tl.store(table + first + _slot(at), _tags(contexts) << TOKEN_BITS | token)
        ring = tl.where(spots == at % RING, token, ring)
    tl.debug_barrier()
    tl.store(learned + request, length)

    depths = tl.arange(0, DRAFTS_PADDED)
    drafted = tl.zeros([DRAFTS_PADDED], tl.int32)
    drafted_after = tl.zeros([DRAFTS_PADDED, LEVELS], tl.uint32)
    for depth in range(DRAFTS):
        contexts = _contexts(ring, length + depth, orders, salts)
        first, tags = (contexts % BUCKETS).to(tl.int32) * SLOTS, _tags(contexts)
        seen = tl.load(table + first[:, None] + slots[None, :])
        for before in range(depth):  # a draft counts only if those before it were right
            is_it = depths == before
            same = tl.sum(drafted_after * is_it[:, None].to(tl.uint32), 0) == contexts
            entry = tags << TOKEN_BITS | tl.sum(tl.where(is_it, drafted, 0))
            written = same[:, None] & (slots == _slot(length + before))[None, :]
            seen = tl.where(written, entry[:, None], seen)
        found = seen >> TOKEN_BITS == tags[:, None]
        vote = weights / (tl.sum(found.to(tl.float32), 1) + damping)
        votes = tl.reshape(tl.where(found, vote[:, None], 0.0), [LEVELS * SLOTS])
        tokens = tl.reshape(tl.where(found, seen & TOKEN_MASK, 0), [LEVELS * SLOTS])
        tally = tl.sum(tl.where(tokens[:, None] == tokens[None, :], votes[:, None], 0.0), 0)
        most = tl.max(tally)
        guess = tl.min(tl.where(tally == most, tokens, TOKEN_MASK))
        chance = most / (tl.sum(votes) + UNSEEN_VOTE)
        tl.store(drafts + row * DRAFTS + depth, guess)
        tl.store(chances + row * DRAFTS + depth, chance * trust)
        if depth == 0:
            tl.store(last_guess + request, guess)
            tl.store(last_chance + request, chance)
        drafted = tl.where(depths == depth, guess, drafted)
        drafted_after = tl.where((depths == depth)[:, None], contexts[None, :], drafted_after)
        ring = tl.where(spots == (length + depth) % RING, guess, ring)


class Drafter:
    """Keeps one table for all requests, so that repeats of a prompt learn from each other."""

    def __init__(
        self, requests: int, drafts: int, device: torch.device, size: int = drafting.TABLE_SIZE
    ) -> None:
        rows = (drafting.LEVEL_ORDERS, drafting.LEVEL_IS_OWN, drafting.WEIGHTS, drafting.DAMPING)
        with torch.device(device):
            self._levels = torch.tensor(rows, dtype=torch.float32)
            self._table = torch.zeros(size, dtype=torch.int32)
            self._authors, self._learned, self._last_guess = (
                torch.zeros(requests, dtype=torch.int32) for _ in range(3)
            )
            self._last_chance = torch.zeros(requests, dtype=torch.float32)
            self._record = torch.zeros(2, dtype=torch.float64)  # right guesses, and those expected
            self.drafts = torch.zeros(requests, drafts, dtype=torch.int64)
            self.chances = torch.zeros(requests, drafts, dtype=torch.float32)

    def forget(self) -> None:
        for memory in (self._table, self._learned, self._record):
            memory.zero_()

    def begin(self, request: int, author: int) -> None:
        self._authors[request].fill_(author)
        self._learned[request].fill_(0)

    def draft(self, texts: torch.Tensor, lengths: torch.Tensor, batch: torch.Tensor) -> None:
        """Fill a row of `drafts` and `chances` for each request in `batch`."""
        drafts = self.drafts.shape[1]
        learn_and_draft[(len(batch),)](
            texts, texts.stride(0), lengths, batch, self._authors, self._learned, self._table,
            self._levels, self._last_guess, self._last_chance, self._record, self.drafts,
            self.chances, len(self._table) // drafting.SLOTS, drafts,
            triton.next_power_of_2(drafts), num_warps=8,
        )  # fmt: skip
