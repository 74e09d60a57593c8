"""Finds the quickest tiling of our attention on this GPU, and checks it against vLLM's kernel."""

import functools
from itertools import accumulate
from typing import NamedTuple

import torch

from opencompass_fastvllm.engine import internals, tuning_cache
from opencompass_fastvllm.engine.attention import packed_kv, prompts
from opencompass_fastvllm.engine.attention.kernel import Batch, SplitAttention, Tiling
from opencompass_fastvllm.engine.attention.layer import AttentionShape, LayerAttention
from opencompass_fastvllm.engine.timing import time_each

# A Hopper's SM fits three programs of the first tiling, and an A100's two. Ada's fits one.
CANDIDATES = (Tiling(32, 5, 3), Tiling(32, 5, 2), Tiling(32, 4, 2), Tiling(32, 5, 1))
# Each warp unpacks the whole tile for its own rows, so few warps share one. Ada fits the last two.
PACKED_CANDIDATES = (
    Tiling(16, 7, 8, 1, 32), Tiling(32, 5, 6, 2, 32), Tiling(32, 3, 4, 2, 32),
    Tiling(32, 5, 2, 2, 32),
)  # fmt: skip
PAGE = 16
# A typical step when the KV cache is the bottleneck: a few long sequences, with draft tokens.
TIMED_NEW_TOKENS, TIMED_LENGTH = (1, 2, 3, 3, 4, 5, 7, 9), 8192
COMPARED_LENGTH = 2000
MOST_ERROR = 0.02  # of the norm; rounding gives a tenth of it


class RandomStep(NamedTuple):
    query: torch.Tensor
    keys: torch.Tensor  # of the new tokens
    values: torch.Tensor
    cache: torch.Tensor
    batch: Batch
    plain_cache: torch.Tensor  # the same numbers in the model's dtype


def candidates_for(layer: AttentionShape) -> tuple[Tiling, ...]:
    return PACKED_CANDIDATES if layer.is_packed else CANDIDATES


@functools.cache
def attention_for(layer: AttentionShape, context_length: int) -> LayerAttention:
    """Return this layer's attention, with the fastest tiling. Raise if it disagrees with vLLM's."""
    file = tuning_cache.file_for("attention", torch.cuda.get_device_name(), str(layer))
    times = tuning_cache.least_times(file, functools.partial(_time_candidates, layer))
    best = min(candidates_for(layer), key=lambda tiling: times.get(str(tiling), float("inf")))
    kernel = _build(layer, best)
    _compare_with_vllm(LayerAttention(layer, kernel, COMPARED_LENGTH, _device()), layer)
    return LayerAttention(layer, kernel, context_length, _device())


def _device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device())


def _build(layer: AttentionShape, tiling: Tiling) -> SplitAttention:
    sms = torch.cuda.get_device_properties(_device()).multi_processor_count
    sizes = layer.heads, layer.kv_heads, layer.dim, layer.most_new, layer.most_sequences
    return SplitAttention(*sizes, sms, _device(), tiling)


def random_step(
    layer: AttentionShape, new: list[int], lengths: list[int], device: torch.device
) -> RandomStep:
    """Return random queries, a cache and a batch in which each sequence has its own pages."""
    draw = {"generator": torch.Generator(device).manual_seed(0), "device": device}
    pages = len(lengths) * -(-max(lengths) // PAGE)
    query = 2 * torch.randn(sum(new), layer.heads, layer.dim, dtype=layer.dtype, **draw)
    slots = torch.randn(pages * PAGE, layer.kv_heads, 2 * layer.dim, dtype=layer.dtype, **draw)
    if not layer.is_packed:
        slots = slots.to(layer.cache_dtype).to(layer.dtype)
    plain = slots.unflatten(0, (pages, PAGE)).transpose(1, 2).contiguous()
    if layer.is_packed:
        words = packed_kv.words_per_token(layer.dim)
        cache = plain.new_zeros(pages, layer.kv_heads, PAGE, words, dtype=torch.int16)
        keys, values = slots.chunk(2, -1)
        packed_kv.write(keys, values, cache, torch.arange(len(slots), device=device))
    else:
        cache = plain.to(layer.cache_dtype)
    table = torch.randperm(pages, dtype=torch.int32, **draw).view(len(lengths), -1)
    batch = Batch(
        torch.tensor([0, *accumulate(new)], dtype=torch.int32, device=device),
        torch.tensor(lengths, dtype=torch.int32, device=device),
        table,
    )
    slot_of = (table[:, :, None] * PAGE + torch.arange(PAGE, device=device)).flatten(1)
    ends = zip(slot_of, new, lengths, strict=True)
    newest = slots[torch.cat([row[length - count : length] for row, count, length in ends])]
    keys, values = newest.chunk(2, -1)
    return RandomStep(query, keys, values, cache, batch, plain)


def _time_candidates(layer: AttentionShape) -> tuning_cache.Timings:
    new = [min(count, layer.most_new) for count in TIMED_NEW_TOKENS[: layer.most_sequences]]
    step = random_step(layer, new, [TIMED_LENGTH] * len(new), _device())
    one = torch.ones((), dtype=torch.float32, device=_device())
    given = step.query, step.cache, step.batch, torch.empty_like(step.query), 0.1, one, one
    return time_each(
        {
            str(tiling): functools.partial(_build(layer, tiling), *given)
            for tiling in candidates_for(layer)
        }
    )


def _compare_with_vllm(attention: LayerAttention, layer: AttentionShape) -> None:
    """Compare a step of decoding sequences and, where we read them, of prompts."""
    most, scale = layer.most_new, layer.dim**-0.5
    sequences = [(most, COMPARED_LENGTH), (1, 700), (most, most)][: layer.most_sequences]
    if layer.cache_dtype.itemsize > 1:
        sequences += [(most + 70, most + 70), (most + 1, 300), (most + 130, COMPARED_LENGTH - 1)]
    new, lengths = map(list, zip(*sequences, strict=True))
    query, keys, values, cache, batch, plain = random_step(layer, new, lengths, _device())
    ours, theirs = torch.full_like(query, torch.nan), torch.empty_like(query)
    planned = prompts.plan(batch, new, lengths, most, COMPARED_LENGTH)
    attention(query, keys, values, cache, batch, planned, ours, scale)
    all_keys, all_values = plain.transpose(1, 2).chunk(2, -1)
    internals.unified_attention(
        q=query, k=all_keys, v=all_values, out=theirs, cu_seqlens_q=batch.starts,
        max_seqlen_q=max(new), seqused_k=batch.lengths, max_seqlen_k=COMPARED_LENGTH,
        softmax_scale=scale, causal=True, window_size=(-1, -1), block_table=batch.page_table,
        softcap=0, q_descale=None, k_descale=None, v_descale=None,
    )  # fmt: skip
    error = ((ours - theirs).float().norm(dim=(1, 2)) / theirs.float().norm(dim=(1, 2))).max()
    if not error < MOST_ERROR:
        raise RuntimeError(f"Our attention differs from vLLM's by {error:.1%} on this GPU.")
