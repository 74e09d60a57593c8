"""Paged attention for a few new tokens per sequence.

A sequence's draft tokens and the query heads of one KV head are the rows of one matrix product,
so its context is read once. Contexts are split into enough equal chunks to fill the GPU. If the
rows are more than a program takes, neighbouring programs share a chunk through the L2 cache.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from opencompass_fastvllm.engine.attention.inner_loops import attend_packed, attend_plain

SHORTEST_CHUNK, FEW_ROWS, JOINED_AT_ONCE = tl.constexpr(256), tl.constexpr(16), tl.constexpr(32)


class Tiling(NamedTuple):
    keys: int
    stages: int
    programs_an_sm: int
    warps: int = 4
    many_rows: int = 64


@triton.jit
def _attend_rows(
    query: tl.tensor, output: tl.tensor, cache: tl.tensor, pages: tl.tensor, partials: tl.tensor,
    log_sums: tl.tensor, query_stride: tl.tensor, output_stride: tl.tensor,
    page_stride: tl.tensor, head_stride: tl.tensor, slot_stride: tl.tensor, first_row: tl.tensor,
    new: tl.tensor, length: tl.tensor, start: tl.tensor, end: tl.tensor, is_whole: tl.tensor,
    score_scale: tl.tensor, value_scale: tl.tensor,
    GROUP: tl.constexpr, DIM: tl.constexpr, PAGE: tl.constexpr, KEYS: tl.constexpr,
    STAGES: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    head, rows = tl.program_id(0), first_row + tl.arange(0, ROWS)
    token, in_head = rows // GROUP, rows % GROUP * DIM
    real, last_seen = token < new, tl.minimum(length - new + token, end - 1)
    query += token * query_stride + in_head
    if cache.dtype.element_ty == tl.int16:
        blocks, top, total = attend_packed(
            query, real, last_seen, cache, pages, page_stride, head, tl.num_programs(0), start,
            end, score_scale, DIM, PAGE, KEYS, ROWS, STAGES,
        )  # fmt: skip
    else:
        blocks, top, total = attend_plain(
            query, real, last_seen, cache + head.to(tl.int64) * head_stride, pages, page_stride,
            slot_stride, start, end, score_scale, DIM, PAGE, KEYS, ROWS,
        )  # fmt: skip
    total = tl.maximum(total, 1e-30)
    WIDTH: tl.constexpr = DIM // len(blocks)
    for block in tl.static_range(len(blocks)):
        dims = (block * WIDTH + tl.arange(0, WIDTH))[None, :]
        mixed = blocks[block] * (value_scale / total)[:, None]
        if is_whole:
            tl.store(
                output + (token * output_stride + in_head)[:, None] + dims, mixed, real[:, None]
            )
        else:
            tl.store(partials + rows[:, None] * DIM + dims, mixed, real[:, None])
    if not is_whole:
        tl.store(log_sums + rows, top + tl.log2(total), real)


@triton.jit(do_not_specialize=["sequences"])
def attend_chunks(
    query: tl.tensor, output: tl.tensor, cache: tl.tensor, page_table: tl.tensor,
    starts: tl.tensor, lengths: tl.tensor, key_scale: tl.tensor, value_scale: tl.tensor,
    partials: tl.tensor, log_sums: tl.tensor, routes: tl.tensor, scale: tl.tensor,
    sequences: tl.tensor, query_stride: tl.tensor, output_stride: tl.tensor,
    page_stride: tl.tensor, head_stride: tl.tensor, slot_stride: tl.tensor, table_stride: tl.tensor,
    GROUP: tl.constexpr, DIM: tl.constexpr, PAGE: tl.constexpr, KEYS: tl.constexpr,
    STAGES: tl.constexpr, MANY_ROWS: tl.constexpr, NEW: tl.constexpr, SEQUENCES: tl.constexpr,
    CHUNKS: tl.constexpr,
) -> None:  # fmt: skip
    # Each program works out the same plan, since a CUDA graph cannot ask the host for one.
    head, item, each = tl.program_id(0), tl.program_id(1), tl.arange(0, SEQUENCES)
    listed = each < sequences
    all_new = tl.load(starts + each + 1, listed, 0) - tl.load(starts + each, listed, 0)
    all_blocks = tl.cdiv(tl.minimum(all_new, NEW) * GROUP, MANY_ROWS)  # of rows
    all_lengths = tl.where(all_new > 0, tl.maximum(tl.load(lengths + each, listed, 0), 1), 0)
    wanted = tl.maximum(CHUNKS - tl.sum(all_blocks), CHUNKS // 2)
    chunk = tl.maximum(tl.cdiv(tl.sum(all_lengths * all_blocks), wanted), SHORTEST_CHUNK)
    counts = tl.cdiv(all_lengths, chunk)
    before = tl.cumsum(counts * all_blocks) <= item
    sequence = tl.sum(before.to(tl.int32))
    if sequence >= sequences:
        return
    item -= tl.sum(tl.where(before, counts * all_blocks, 0))
    first_partial = tl.sum(tl.where(before & (counts > 1), counts, 0))
    length = tl.maximum(tl.load(lengths + sequence), 1)
    parts, first_token = tl.cdiv(length, chunk), tl.load(starts + sequence)
    new = tl.minimum(tl.load(starts + sequence + 1) - first_token, NEW)
    blocks = tl.cdiv(new * GROUP, MANY_ROWS)
    part, first_row = item // blocks, item % blocks * MANY_ROWS
    size = tl.cdiv(length, parts * KEYS) * KEYS
    start, end = part * size, tl.minimum(part * size + size, length)
    if (head == 0) & (item == 0):
        for token in range(new):
            tl.store(routes + 2 * (first_token + token), first_partial * NEW + token)
            tl.store(routes + 2 * (first_token + token) + 1, parts)

    query += first_token * query_stride + head * GROUP * DIM
    output += first_token * output_stride + head * GROUP * DIM
    pages = page_table + sequence * table_stride
    partial_row = (head * 2 * CHUNKS + first_partial + part) * NEW * GROUP
    partials += partial_row * DIM
    log_sums += partial_row
    score_scale, value_factor = scale * tl.load(key_scale), tl.load(value_scale)
    if new * GROUP - first_row <= FEW_ROWS:
        _attend_rows(
            query, output, cache, pages, partials, log_sums, query_stride, output_stride,
            page_stride, head_stride, slot_stride, first_row, new, length, start, end, parts == 1,
            score_scale, value_factor, GROUP, DIM, PAGE, KEYS, STAGES, FEW_ROWS,
        )  # fmt: skip
    else:
        _attend_rows(
            query, output, cache, pages, partials, log_sums, query_stride, output_stride,
            page_stride, head_stride, slot_stride, first_row, new, length, start, end, parts == 1,
            score_scale, value_factor, GROUP, DIM, PAGE, KEYS, STAGES, MANY_ROWS,
        )  # fmt: skip


@triton.jit(do_not_specialize=["sequences"])
def join_chunks(
    output: tl.tensor, partials: tl.tensor, log_sums: tl.tensor, routes: tl.tensor,
    starts: tl.tensor, sequences: tl.tensor, output_stride: tl.tensor,
    GROUP: tl.constexpr, DIM: tl.constexpr, NEW: tl.constexpr, CHUNKS: tl.constexpr,
) -> None:  # fmt: skip
    token, head = tl.program_id(0), tl.program_id(1)
    parts = tl.load(routes + 2 * token + 1)
    if (parts > 1) & (token < tl.load(starts + sequences)):
        first_row = (head // GROUP * 2 * CHUNKS * NEW + tl.load(routes + 2 * token)) * GROUP
        first_row, dims = first_row + head % GROUP, tl.arange(0, DIM)
        top, total, mixed = float("-inf"), 0.0, tl.zeros([DIM], tl.float32)
        for first in range(0, parts, JOINED_AT_ONCE):
            part = first + tl.arange(0, JOINED_AT_ONCE)
            rows = first_row + part * NEW * GROUP
            logs = tl.load(log_sums + rows, part < parts, float("-inf"))
            values = tl.load(partials + rows[:, None] * DIM + dims, (part < parts)[:, None], 0.0)
            new_top = tl.maximum(top, tl.max(logs))
            shares, kept = tl.exp2(logs - new_top), tl.exp2(top - new_top)
            total, top = total * kept + tl.sum(shares), new_top
            mixed = mixed * kept + tl.sum(values * shares[:, None], 0)
        tl.store(output + token * output_stride + head * DIM + dims, mixed / total)


class Batch(NamedTuple):
    starts: torch.Tensor  # of each sequence's new tokens, and the end of the last
    lengths: torch.Tensor  # including the new tokens
    page_table: torch.Tensor

    def rows(self, first: int, end: int) -> "Batch":
        """Return these sequences. Their `starts` still count from the step's first token."""
        return Batch(
            self.starts[first : end + 1], self.lengths[first:end], self.page_table[first:end]
        )


class SplitAttention:
    """Launches the kernels, and holds the chunks' buffers, which layers of one shape share."""

    def __init__(
        self, heads: int, kv_heads: int, dim: int, most_new: int, most_sequences: int,
        sms: int, device: torch.device, tiling: Tiling,
    ) -> None:  # fmt: skip
        self._tiling = tiling
        self._sequences = triton.next_power_of_2(most_sequences)
        self._chunks = max(2, tiling.programs_an_sm * sms // kv_heads)
        self._most_blocks = triton.cdiv(most_new * heads // kv_heads, tiling.many_rows)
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
        """Attend into `output`.

        `cache` is pages × KV heads × slots × (key, value), or else a packed cache of int16.
        """
        tiling = self._tiling
        (tokens, heads, _), (_, kv_heads, page, _) = query.shape, cache.shape
        sequences, scratch = len(batch.starts) - 1, (self._partials, self._log_sums, self._routes)
        attend_chunks[kv_heads, self._chunks + sequences * self._most_blocks](
            query, output, cache, batch.page_table, batch.starts, batch.lengths, key_scale,
            value_scale, *scratch, scale * math.log2(math.e), sequences, query.stride(0),
            output.stride(0), *cache.stride()[:3], batch.page_table.stride(0), PAGE=page,
            KEYS=tiling.keys, STAGES=tiling.stages, MANY_ROWS=tiling.many_rows,
            SEQUENCES=self._sequences, num_stages=tiling.stages, num_warps=tiling.warps,
            **self._shape,
        )  # fmt: skip
        # These programs are many and tiny, so more of them fit an SM with one warp each.
        join_chunks[min(tokens, len(self._routes)), heads](
            output, *scratch, batch.starts, sequences, output.stride(0), num_warps=1, **self._shape
        )
