"""vLLM's Triton backend, with our kernel for the steps that read no prompt."""

import functools
from itertools import accumulate
from typing import Any

import torch
from vllm.config import get_current_vllm_config
from vllm.v1.attention.backends.triton_attn import TritonAttentionBackend, TritonAttentionImpl
from vllm.v1.attention.ops.triton_unified_attention import unified_attention

from opencompass_fastvllm.engine.attention.kernel import Batch, SplitAttention
from opencompass_fastvllm.settings.extensions import FP8_CACHES, HEAD_SIZES

MOST_ERROR = 0.02  # of the norm; rounding gives a tenth of it


class SplitBackend(TritonAttentionBackend):
    @staticmethod
    def get_impl_cls() -> type["SplitImpl"]:
        return SplitImpl


class SplitImpl(TritonAttentionImpl):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        config, self._split = get_current_vllm_config(), None
        self._is_fp8 = self.kv_cache_dtype in FP8_CACHES
        is_plain = (
            self.attn_type == "decoder"
            and self.head_size in HEAD_SIZES
            and (self._is_fp8 or self.kv_cache_dtype in ("auto", "bfloat16", "float16"))
            and (self.sliding_window, self.chunk_lookback) == ((-1, -1), -1)
            and not self.logits_soft_cap
            and self.alibi_slopes is None
            and self.sinks is None
            and config.model_config.dtype != torch.float32
        )
        if is_plain:
            self.supports_quant_query_input = False
            dtype = config.model_config.dtype
            self._split = _checked_kernel(
                self.num_heads, self.num_kv_heads, self.head_size,
                config.num_speculative_tokens + 1, config.scheduler_config.max_num_seqs,
                dtype, self.fp8_dtype if self._is_fp8 else dtype,
            )  # fmt: skip

    def fused_output_quant_supported(self, quant_key: object) -> bool:
        return False

    def forward(
        self, layer: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor,
        kv_cache: torch.Tensor, attn_metadata: Any, output: torch.Tensor, **scales: Any,
    ) -> Any:  # fmt: skip
        step = attn_metadata
        if not (self._split and _is_plain_decoding(step, self._split, query, output)):
            return super().forward(layer, query, key, value, kv_cache, step, output, **scales)
        if self._is_fp8:
            kv_cache, factors = kv_cache.view(self.fp8_dtype), (layer._k_scale, layer._v_scale)
        else:
            factors = (_one(query.device),) * 2
        batch = Batch(step.query_start_loc, step.seq_lens, step.block_table)
        self._split(query[: step.num_actual_tokens], kv_cache, batch, output, self.scale, *factors)
        return output


def _is_plain_decoding(step: Any, kernel: SplitAttention, *tensors: torch.Tensor) -> bool:
    return (
        step is not None
        and step.max_query_len <= kernel.most_new
        and step.causal is True
        and step.mm_prefix_range is None
        and step.rswa_window is None
        and all(tensor.stride()[1:] == (tensor.shape[2], 1) for tensor in tensors)
    )


@functools.cache
def _one(device: torch.device) -> torch.Tensor:
    return torch.ones((), dtype=torch.float32, device=device)


@functools.cache
def _checked_kernel(
    heads: int, kv_heads: int, dim: int, most_new: int, most_sequences: int,
    dtype: torch.dtype, cache_dtype: torch.dtype,
) -> SplitAttention:  # fmt: skip
    """If it disagrees with vLLM's, the engine fails, and is started again without it."""
    device = torch.device("cuda", torch.cuda.current_device())
    sms = torch.cuda.get_device_properties(device).multi_processor_count
    kernel = SplitAttention(heads, kv_heads, dim, most_new, most_sequences, sms, device)
    new, lengths = [most_new, 1, most_new][:most_sequences], [2000, 700, most_new][:most_sequences]
    page, pages, one, scale = 16, 128, _one(device), dim**-0.5
    draw = {"generator": torch.Generator(device).manual_seed(0), "device": device}
    query = 2 * torch.randn(sum(new), heads, dim, dtype=dtype, **draw)
    cache = torch.randn(pages, kv_heads, page, 2 * dim, dtype=dtype, **draw).to(cache_dtype)
    batch = Batch(
        torch.tensor([0, *accumulate(new)], dtype=torch.int32, device=device),
        torch.tensor(lengths, dtype=torch.int32, device=device),
        torch.randint(pages, (len(new), pages), dtype=torch.int32, **draw),
    )
    ours, theirs = torch.empty_like(query), torch.empty_like(query)
    kernel(query, cache, batch, ours, scale, one, one)
    keys, values = cache.to(dtype).transpose(1, 2).split(dim, dim=-1)
    unified_attention(
        q=query, k=keys, v=values, out=theirs, cu_seqlens_q=batch.starts, max_seqlen_q=most_new,
        seqused_k=batch.lengths, max_seqlen_k=max(lengths), softmax_scale=scale, causal=True,
        window_size=(-1, -1), block_table=batch.page_table, softcap=0, q_descale=None,
        k_descale=None, v_descale=None,
    )  # fmt: skip
    error = ((ours - theirs).float().norm(dim=(1, 2)) / theirs.float().norm(dim=(1, 2))).max()
    if not error < MOST_ERROR:
        raise RuntimeError(f"Our attention differs from vLLM's by {error:.1%} on this card.")
    return kernel
