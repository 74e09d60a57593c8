"""Finds the quickest tiling of our attention on this GPU, and checks it against vLLM's kernel."""

import functools
from itertools import accumulate
from typing import NamedTuple

import torch

from opencompass_fastvllm.engine import internals, tuning_cache
from opencompass_fastvllm.engine.attention.kernel import Batch, SplitAttention, Tiling
from opencompass_fastvllm.engine.timing import time_each

# An A100's or a Hopper's SM fits two programs of the first tiling; Ada's fits two of the second.
CANDIDATES = (Tiling(32, 5, 2), Tiling(32, 4, 2), Tiling(32, 5, 1), Tiling(64, 3, 1))
PAGE = 16
# A typical step when the KV cache is the bottleneck: a few long sequences, with draft tokens.
TIMED_NEW_TOKENS, TIMED_LENGTH = (1, 2, 3, 3, 4, 5, 7, 9), 8192
MOST_ERROR = 0.02  # of the norm; rounding gives a tenth of it


class AttentionShape(NamedTuple):
    """The facts of an attention layer that its kernel depends on."""

    heads: int
    kv_heads: int
    dim: int
    most_new: int
    most_sequences: int
    dtype: torch.dtype
    cache_dtype: torch.dtype


@functools.cache
def kernel_for(layer: AttentionShape) -> SplitAttention:
    """Return the fastest kernel for this layer. Raise if it disagrees with vLLM's."""
    file = tuning_cache.file_for("attention", torch.cuda.get_device_name(), str(layer))
    times = tuning_cache.least_times(file, functools.partial(_time_candidates, layer))
    kernel = _build(layer, min(CANDIDATES, key=lambda tiling: times.get(str(tiling), float("inf"))))
    _compare_with_vllm(kernel, layer)
    return kernel


@functools.cache
def unit_scale(device: torch.device) -> torch.Tensor:
    return torch.ones((), dtype=torch.float32, device=device)


def _build(layer: AttentionShape, tiling: Tiling) -> SplitAttention:
    device = torch.device("cuda", torch.cuda.current_device())
    sms = torch.cuda.get_device_properties(device).multi_processor_count
    sizes = layer.heads, layer.kv_heads, layer.dim, layer.most_new, layer.most_sequences
    return SplitAttention(*sizes, sms, device, tiling)


def _random_step(
    layer: AttentionShape, new: list[int], lengths: list[int]
) -> tuple[torch.Tensor, torch.Tensor, Batch]:
    """Return random queries, a cache and a batch in which each sequence has its own pages."""
    new, lengths = new[: layer.most_sequences], lengths[: layer.most_sequences]
    device = torch.device("cuda", torch.cuda.current_device())
    draw = {"generator": torch.Generator(device).manual_seed(0), "device": device}
    pages = len(lengths) * -(-max(lengths) // PAGE)
    query = 2 * torch.randn(sum(new), layer.heads, layer.dim, dtype=layer.dtype, **draw)
    cache = torch.randn(pages, layer.kv_heads, PAGE, 2 * layer.dim, dtype=layer.dtype, **draw)
    batch = Batch(
        torch.tensor([0, *accumulate(new)], dtype=torch.int32, device=device),
        torch.tensor(lengths, dtype=torch.int32, device=device),
        torch.randperm(pages, dtype=torch.int32, **draw).view(len(lengths), -1),
    )
    return query, cache.to(layer.cache_dtype), batch


def _time_candidates(layer: AttentionShape) -> tuning_cache.Timings:
    new = [min(count, layer.most_new) for count in TIMED_NEW_TOKENS]
    query, cache, batch = _random_step(layer, new, [TIMED_LENGTH] * len(new))
    one = unit_scale(query.device)
    step = query, cache, batch, torch.empty_like(query), layer.dim**-0.5, one, one
    return time_each(
        {str(tiling): functools.partial(_build(layer, tiling), *step) for tiling in CANDIDATES}
    )


def _compare_with_vllm(kernel: SplitAttention, layer: AttentionShape) -> None:
    most = layer.most_new
    query, cache, batch = _random_step(layer, [most, 1, most], [2000, 700, most])
    one, scale = unit_scale(query.device), layer.dim**-0.5
    ours, theirs = torch.empty_like(query), torch.empty_like(query)
    kernel(query, cache, batch, ours, scale, one, one)
    keys, values = cache.to(layer.dtype).transpose(1, 2).split(layer.dim, dim=-1)
    internals.unified_attention(
        q=query, k=keys, v=values, out=theirs, cu_seqlens_q=batch.starts, max_seqlen_q=most,
        seqused_k=batch.lengths, max_seqlen_k=2000, softmax_scale=scale, causal=True,
        window_size=(-1, -1), block_table=batch.page_table, softcap=0, q_descale=None,
        k_descale=None, v_descale=None,
    )  # fmt: skip
    error = ((ours - theirs).float().norm(dim=(1, 2)) / theirs.float().norm(dim=(1, 2))).max()
    if not error < MOST_ERROR:
        raise RuntimeError(f"Our attention differs from vLLM's by {error:.1%} on this GPU.")
