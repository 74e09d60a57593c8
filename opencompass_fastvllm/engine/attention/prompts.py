"""Attention for the prompts in a step, by FlashAttention.

FlashAttention cannot read a packed cache. So one layer's contexts are first unpacked into scratch
space, which all layers share. That takes little time beside a prompt's arithmetic.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch

from opencompass_fastvllm.engine import internals
from opencompass_fastvllm.engine.attention import packed_kv
from opencompass_fastvllm.engine.attention.kernel import Batch

# With pages as long as its tiles, FlashAttention 3 uses its fastest loads.
SCRATCH_PAGE = 128


class Group(NamedTuple):
    """Consecutive sequences of a step, whose contexts fit the scratch space together."""

    batch: Batch
    scratch_table: torch.Tensor


class Prompts(NamedTuple):
    """The sequences of a step from its first prompt on. vLLM puts the decoding ones before them."""

    first: int
    groups: list[Group]
    most_new: int


def pages_for(tokens: int) -> int:
    return -(-tokens // SCRATCH_PAGE)


def group_rows(pages: Sequence[int], first: int, capacity: int) -> list[range]:
    """Split the rows from `first` on into the fewest runs of at most `capacity` pages."""
    starts, used = list[int](), capacity
    for row in range(first, len(pages)):
        if not starts or used + pages[row] > capacity:
            starts.append(row)
            used = 0
        used += pages[row]
    return [range(start, end) for start, end in pairwise([*starts, len(pages)])]


def plan(
    batch: Batch, new: Sequence[int], lengths: Sequence[int], most_decoded: int, context_length: int
) -> Prompts:
    """Plan a step once for all layers. `lengths` may be too high while drafts are unverified."""
    first = next((row for row, count in enumerate(new) if count > most_decoded), len(new))
    capacity, groups = pages_for(context_length), []
    pages = [min(pages_for(length), capacity) for length in lengths]
    for rows in group_rows(pages, first, capacity):
        part = batch.rows(rows.start, rows.stop)
        counts = (part.lengths + SCRATCH_PAGE - 1) // SCRATCH_PAGE
        width = torch.arange(max(1, *pages[rows.start : rows.stop]), device=counts.device)
        table = (counts.cumsum(0) - counts)[:, None] + width
        groups.append(Group(part, table.clamp(max=capacity - 1).int()))
    return Prompts(first, groups, max(new))


def scratch_for(context_length: int, kv_heads: int, dim: int, device: torch.device) -> torch.Tensor:
    shape = pages_for(context_length), SCRATCH_PAGE, kv_heads, 2 * dim
    return torch.zeros(shape, dtype=torch.bfloat16, device=device)


def attend(
    prompts: Prompts, query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor,
    cache: torch.Tensor, scratch: torch.Tensor | None, output: torch.Tensor, scale: float,
    version: int,
) -> None:  # fmt: skip
    """Attend into `output` with this version of FlashAttention. A packed cache needs `scratch`."""
    for batch, scratch_table in prompts.groups:
        if scratch is None:
            pages, table = cache.transpose(1, 2), batch.page_table
        else:
            packed_kv.unpack(cache, batch, keys, values, scratch, scratch_table)
            pages, table = scratch, scratch_table
        all_keys, all_values = pages.chunk(2, dim=-1)
        internals.flash_attn_varlen_func(
            q=query, k=all_keys, v=all_values, out=output, cu_seqlens_q=batch.starts,
            max_seqlen_q=prompts.most_new, seqused_k=batch.lengths, block_table=table,
            max_seqlen_k=table.shape[1] * pages.shape[1], softmax_scale=scale, causal=True,
            num_splits=1, fa_version=version,
        )  # fmt: skip
