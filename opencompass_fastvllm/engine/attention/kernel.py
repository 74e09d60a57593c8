"""Paged attention for a few new tokens per sequence.

A sequence's draft tokens and the query heads of one KV head are the rows of one matrix product,
so its context is read once. Contexts are split into enough equal chunks to fill the GPU.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl

SHORTEST_CHUNK = tl.constexpr(256)
FEW_ROWS, MANY_ROWS = tl.constexpr(16), tl.constexpr(64)


class Tiling(NamedTuple):
    keys: int
    stages: int
    programs_an_sm: int


@triton.jit
def _attend_rows(
    query: tl.tensor, output: tl.tensor, cache: tl.tensor, pages: tl.tensor, partials: tl.tensor,
    log_sums: tl.tensor, query_stride: tl.tensor, output_stride: tl.tensor,
    page_stride: tl.tensor, slot_stride: tl.tensor, first_row: tl.tensor, new: tl.tensor,
    length: tl.tensor, start: tl.tensor, end: tl.tensor, is_whole: tl.tensor,
    score_scale: tl.tensor, value_scale: tl.tensor,
    GROUP: tl.constexpr, DIM: tl.constexpr, PAGE: tl.constexpr, KEYS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:  # fmt: skip
    rows, dims = first_row + tl.arange(0, ROWS), tl.arange(0, DIM)[None, :]
    token, in_head = rows // GROUP, (rows % GROUP * DIM)[:, None] + dims
    real = (token < new)[:, None]
    queries = tl.load(query + token[:, None] * query_stride + in_head, mask=real, other=0.0)
    last_seen = tl.minimum(length - new + token, end - 1)[:, None]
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
        scores = tl.where(places[None, :] <= last_seen, scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        shares, kept = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
        total, top = total * kept + tl.sum(shares, 1), new_top
        mixed = tl.dot(shares.to(queries.dtype), values, mixed * kept[:, None])
    total = tl.maximum(total, 1e-30)
    mixed *= (value_scale / total)[:, None]
    if is_whole:
        tl.store(output + token[:, None] * output_stride + in_head, mixed, mask=real)
    else:
        tl.store(partials + rows[:, None] * DIM + dims, mixed, mask=real)
        tl.store(log_sums + rows, top + tl.log2(total), mask=token < new)


@triton.jit(do_not_specialize=["sequences"])
def attend_chunks(
    query: tl.tensor, output: tl.tensor, cache: tl.tensor, page_table: tl.tensor,
    starts: tl.tensor, lengths: tl.tensor, key_scale: tl.tensor, value_scale: tl.tensor,
    partials: tl.tensor, log_sums: tl.tensor, routes: tl.tensor, scale: tl.tensor,
    sequences: tl.tensor, query_stride: tl.tensor, output_stride: tl.tensor,
    page_stride: tl.tensor, head_stride: tl.tensor, slot_stride: tl.tensor, table_stride: tl.tensor,
    GROUP: tl.constexpr, DIM: tl.constexpr, PAGE: tl.constexpr, KEYS: tl.constexpr,
    NEW: tl.constexpr, SEQUENCES: tl.constexpr, CHUNKS: tl.constexpr,
) -> None:  # fmt: skip
    # Each program works out the same plan, since a CUDA graph cannot ask the host for one.
    head, item, each = tl.program_id(0), tl.program_id(1), tl.arange(0, SEQUENCES)
    listed = each < sequences
    active = tl.load(starts + each + 1, listed, 0) > tl.load(starts + each, listed, 0)
    all_lengths = tl.where(active, tl.maximum(tl.load(lengths + each, listed, 0), 1), 0)
    wanted = tl.maximum(CHUNKS - tl.sum(active.to(tl.int32)), CHUNKS // 2)
    chunk = tl.maximum(tl.cdiv(tl.sum(all_lengths), wanted), SHORTEST_CHUNK)
    counts = tl.cdiv(all_lengths, chunk)
    before = tl.cumsum(counts) <= item
    sequence = tl.sum(before.to(tl.int32))
    if sequence >= sequences:
        return
    part = item - tl.sum(tl.where(before, counts, 0))
    first_partial = tl.sum(tl.where(before & (counts > 1), counts, 0))
    length = tl.maximum(tl.load(lengths + sequence), 1)
    parts, first_token = tl.cdiv(length, chunk), tl.load(starts + sequence)
    new = tl.minimum(tl.load(starts + sequence + 1) - first_token, NEW)
    size = tl.cdiv(length, parts * KEYS) * KEYS
    start, end = part * size, tl.minimum(part * size + size, length)
    if (head == 0) & (part == 0):
        for token in range(new):
            tl.store(routes + 2 * (first_token + token), first_partial * NEW + token)
            tl.store(routes + 2 * (first_token + token) + 1, parts)

    query += first_token * query_stride + head * GROUP * DIM
    output += first_token * output_stride + head * GROUP * DIM
    cache += head.to(tl.int64) * head_stride
    pages = page_table + sequence * table_stride
    partial_row = (head * 2 * CHUNKS + first_partial + part) * NEW * GROUP
    partials += partial_row * DIM
    log_sums += partial_row
    score_scale, value_factor = scale * tl.load(key_scale), tl.load(value_scale)
    if new * GROUP <= FEW_ROWS:
        _attend_rows(
            query, output, cache, pages, partials, log_sums, query_stride, output_stride,
            page_stride, slot_stride, 0, new, length, start, end, parts == 1, score_scale,
            value_factor, GROUP, DIM, PAGE, KEYS, FEW_ROWS,
        )  # fmt: skip
    else:
        for first_row in range(0, new * GROUP, MANY_ROWS):
            _attend_rows(
                query, output, cache, pages, partials, log_sums, query_stride, output_stride,
                page_stride, slot_stride, first_row, new, length, start, end, parts == 1,
                score_scale, value_factor, GROUP, DIM, PAGE, KEYS, MANY_ROWS,
            )  # fmt: skip


@triton.jit(do_not_specialize=["sequences"])
def join_chunks(
    output: tl.tensor, partials: tl.tensor, log_sums: tl.tensor, routes: tl.tensor,
    starts: tl.tensor, sequences: tl.tensor, output_stride: tl.tensor,
    GROUP: tl.constexpr, DIM: tl.constexpr, NEW: tl.constexpr, CHUNKS: tl.constexpr,
    CHUNKS_PADDED: tl.constexpr,
) -> None:  # fmt: skip
    token, head = tl.program_id(0), tl.program_id(1)
    parts = tl.load(routes + 2 * token + 1)
    if (parts > 1) & (token < tl.load(starts + sequences)):
        part, dims = tl.arange(0, CHUNKS_PADDED), tl.arange(0, DIM)
        rows = (head // GROUP * 2 * CHUNKS + part) * NEW + tl.load(routes + 2 * token)
        rows = rows * GROUP + head % GROUP
        logs = tl.load(log_sums + rows, part < parts, float("-inf"))
        shares = tl.exp2(logs - tl.max(logs))
        values = tl.load(partials + rows[:, None] * DIM + dims, (part < parts)[:, None], 0.0)
        mixed = tl.sum(values * shares[:, None], 0) / tl.sum(shares)
        tl.store(output + token * output_stride + head * DIM + dims, mixed)


class Batch(NamedTuple):
    starts: torch.Tensor  # of each sequence's new tokens, and the end of the last
    lengths: torch.Tensor  # including the new tokens
    page_table: torch.Tensor


class SplitAttention:
    """Launches the kernels, and holds the chunks' buffers, which layers of one shape share."""

    def __init__(
        self, heads: int, kv_heads: int, dim: int, most_new: int, most_sequences: int,
        sms: int, device: torch.device, tiling: Tiling,
    ) -> None:  # fmt: skip
        self.most_new, self._tiling = most_new, tiling
        self._sequences = triton.next_power_of_2(most_sequences)
        self._chunks = max(2, tiling.programs_an_sm * sms // kv_heads)
        self._shape = {
            "GROUP": heads // kv_heads,
            "DIM": dim,
            "NEW": most_new,
            "CHUNKS": self._chunks,
        }
        # A sequence that is split is longer than a chunk, so its parts are at least half full.
        rows = 2 * self._chunks * most_new * heads
        self._partials = torch.zeros(rows, dim, dtype=torch.float32, device=device)
        self._log_sums = torch.zeros(rows, dtype=torch.float32, device=device)
        self._routes = torch.zeros(most_sequences * most_new, 2, dtype=torch.int32, device=device)

    def __call__(
        self, query: torch.Tensor, cache: torch.Tensor, batch: Batch, output: torch.Tensor,
        scale: float, key_scale: torch.Tensor, value_scale: torch.Tensor,
    ) -> None:  # fmt: skip
        """Attend into `output`. `cache` is pages × KV heads × slots × (key, value)."""
        (tokens, heads, _), (_, kv_heads, page, _) = query.shape, cache.shape
        sequences, scratch = len(batch.starts) - 1, (self._partials, self._log_sums, self._routes)
        attend_chunks[kv_heads, self._chunks + sequences](
            query, output, cache, batch.page_table, batch.starts, batch.lengths, key_scale,
            value_scale, *scratch, scale * math.log2(math.e), sequences, query.stride(0),
            output.stride(0), *cache.stride()[:3], batch.page_table.stride(0), PAGE=page,
            KEYS=self._tiling.keys, SEQUENCES=self._sequences, num_stages=self._tiling.stages,
            **self._shape,
        )  # fmt: skip
        join_chunks[min(tokens, len(self._routes)), heads](
            output, *scratch, batch.starts, sequences, output.stride(0),
            CHUNKS_PADDED=triton.next_power_of_2(self._chunks), **self._shape,
        )  # fmt: skip
