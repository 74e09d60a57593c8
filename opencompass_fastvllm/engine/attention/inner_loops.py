"""The inner loops of our attention: a few rows of queries against one chunk of a context.

Each loop returns the weighted sums of the values, in one or several blocks of columns, and the
largest score and the sum of the weights of each row.
"""

import triton
import triton.language as tl

from opencompass_fastvllm.engine.attention.packed_kv import (
    LIFT,
    load_codes,
    load_factors,
    tops_at,
    words_at,
)


@triton.jit
def _weigh(
    scores: tl.tensor, places: tl.tensor, last_seen: tl.tensor, top: tl.tensor, total: tl.tensor
) -> tuple[tl.tensor, ...]:
    """One step of the online softmax. `kept` rescales what has been summed so far."""
    scores = tl.where(places[None, :] <= last_seen[:, None], scores, float("-inf"))
    new_top = tl.maximum(top, tl.max(scores, 1))
    shares, kept = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
    return shares, kept[:, None], new_top, total * kept + tl.sum(shares, 1)


@triton.jit
def attend_plain(
    query: tl.tensor, real: tl.tensor, last_seen: tl.tensor, cache: tl.tensor, pages: tl.tensor,
    page_stride: tl.tensor, slot_stride: tl.tensor, start: tl.tensor, end: tl.tensor,
    score_scale: tl.tensor,
    DIM: tl.constexpr, PAGE: tl.constexpr, KEYS: tl.constexpr, ROWS: tl.constexpr,
) -> tuple[object, ...]:  # fmt: skip
    dims = tl.arange(0, DIM)[None, :]
    queries = tl.load(query[:, None] + dims, real[:, None], 0.0)
    top = tl.full([ROWS], -1e30, tl.float32)
    total, mixed = tl.zeros([ROWS], tl.float32), tl.zeros([ROWS, DIM], tl.float32)
    for tile in range(start, end, KEYS):
        # Past the end it reads the last token again: an unwritten slot could hold a NaN.
        places = tile + tl.arange(0, KEYS)
        read = tl.minimum(places, end - 1)
        slots = tl.load(pages + read // PAGE).to(tl.int64) * page_stride + read % PAGE * slot_stride
        keys = tl.load(cache + slots[:, None] + dims).to(queries.dtype)
        values = tl.load(cache + slots[:, None] + DIM + dims).to(queries.dtype)
        scores = tl.dot(queries, tl.trans(keys)) * score_scale
        shares, kept, top, total = _weigh(scores, places, last_seen, top, total)
        mixed = tl.dot(shares.to(queries.dtype), values, mixed * kept)
    return (mixed,), top, total


@triton.jit
def _lifted(query: tl.tensor, real: tl.tensor) -> tl.tensor:
    return (tl.load(query, real[:, None], 0.0).to(tl.float32) * LIFT).to(tl.bfloat16)


@triton.jit
def attend_packed(
    query: tl.tensor, real: tl.tensor, last_seen: tl.tensor, cache: tl.tensor, pages: tl.tensor,
    page_stride: tl.tensor, head: tl.tensor, heads: tl.tensor, start: tl.tensor, end: tl.tensor,
    score_scale: tl.tensor,
    DIM: tl.constexpr, PAGE: tl.constexpr, KEYS: tl.constexpr, ROWS: tl.constexpr,
    STAGES: tl.constexpr,
) -> tuple[object, ...]:  # fmt: skip
    """Multiply the codes as they are, and scale each token's score and weight by its factors."""
    QUARTER: tl.constexpr = DIM // 4
    PART: tl.constexpr = PAGE * QUARTER
    query = query[:, None] + tl.arange(0, QUARTER)[None, :]
    query0, query1 = _lifted(query, real), _lifted(query + QUARTER, real)
    query2, query3 = _lifted(query + 2 * QUARTER, real), _lifted(query + 3 * QUARTER, real)
    top, total = tl.full([ROWS], -1e30, tl.float32), tl.zeros([ROWS], tl.float32)
    mixed0 = tl.zeros([ROWS, QUARTER], tl.float32)
    mixed1, mixed2, mixed3 = mixed0, mixed0, mixed0
    # Only a loop that names its stages also prefetches the factors, which feed no dot product.
    for tile in tl.range(start, end, KEYS, num_stages=STAGES):
        places = tile + tl.arange(0, KEYS)
        if KEYS % PAGE == 0:  # whole pages, whose slots are the same in every tile
            number, slots = tile // PAGE + tl.arange(0, KEYS) // PAGE, tl.arange(0, KEYS) % PAGE
        else:
            number, slots = places // PAGE, places % PAGE
        number = tl.minimum(number, (end - 1) // PAGE)
        page = cache + tl.load(pages + number).to(tl.int64) * page_stride
        words = page + words_at(head, slots, DIM, PAGE)
        tops = page + tops_at(head, heads, DIM, PAGE)
        key_factors, value_factors = load_factors(tops, slots, places < end)
        keys, values = load_codes(words, DIM, PART), load_codes(words + 3 * PART, DIM, PART)
        scores = tl.dot(query0, tl.trans(keys[0]))
        scores = tl.dot(query1, tl.trans(keys[1]), scores)
        scores = tl.dot(query2, tl.trans(keys[2]), scores)
        scores = tl.dot(query3, tl.trans(keys[3]), scores) * (key_factors * score_scale)[None, :]
        shares, kept, top, total = _weigh(scores, places, last_seen, top, total)
        weights = (shares * value_factors[None, :]).to(tl.bfloat16)
        mixed0 = tl.dot(weights, values[0], mixed0 * kept)
        mixed1 = tl.dot(weights, values[1], mixed1 * kept)
        mixed2 = tl.dot(weights, values[2], mixed2 * kept)
        mixed3 = tl.dot(weights, values[3], mixed3 * kept)
    return (mixed0 * LIFT, mixed1 * LIFT, mixed2 * LIFT, mixed3 * LIFT), top, total
