"""vLLM's Triton backend, with our kernel for the steps that have no prefill."""

from typing import Any

import torch

from opencompass_fastvllm.engine import internals
from opencompass_fastvllm.engine.attention.kernel import Batch, SplitAttention
from opencompass_fastvllm.engine.attention.tilings import AttentionShape, kernel_for, unit_scale
from opencompass_fastvllm.settings.extensions import FP8_CACHES, HEAD_SIZES


class SplitBackend(internals.TritonAttentionBackend):
    @staticmethod
    def get_impl_cls() -> type["SplitImpl"]:
        return SplitImpl


class SplitImpl(internals.TritonAttentionImpl):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        config, self._split = internals.get_current_vllm_config(), None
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
            layer = AttentionShape(
                self.num_heads, self.num_kv_heads, self.head_size,
                config.num_speculative_tokens + 1, config.scheduler_config.max_num_seqs,
                dtype, self.fp8_dtype if self._is_fp8 else dtype,
            )  # fmt: skip
            self._split = kernel_for(layer)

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
            factors = (unit_scale(query.device),) * 2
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
