"""Our attention backend: our kernel for decoding, and FlashAttention for prompts.

It extends vLLM's Triton backend, which serves any layer or step that those two cannot.
"""

import dataclasses
from typing import Any, ClassVar

import torch

from opencompass_fastvllm.engine import internals
from opencompass_fastvllm.engine.attention import packed_kv, prompts
from opencompass_fastvllm.engine.attention.kernel import Batch
from opencompass_fastvllm.engine.attention.layer import AttentionShape
from opencompass_fastvllm.engine.attention.tilings import PAGE, attention_for
from opencompass_fastvllm.settings.extensions import FP8_CACHES, HEAD_SIZES, PACK_KV, PACKED

CANNOT_PACK = f"Set {PACK_KV}=False in model_kwargs, since a packed KV cache does not support"


class SplitBackend(internals.TritonAttentionBackend):
    supported_kv_cache_dtypes: ClassVar = [
        *internals.TritonAttentionBackend.supported_kv_cache_dtypes,
        PACKED,
    ]

    @staticmethod
    def get_impl_cls() -> type["SplitImpl"]:
        return SplitImpl

    @staticmethod
    def get_builder_cls() -> type["SplitBuilder"]:
        return SplitBuilder

    @classmethod
    def get_preferred_block_size(cls, default_block_size: int) -> int:
        """Return the size for which the tilings were timed."""
        return PAGE

    @classmethod
    def supported_kv_cache_layouts(cls) -> tuple[Any, ...]:
        """The packed format needs each head's page in one piece."""
        return tuple(layout for layout in internals.KVCacheLayout if layout.is_block_contiguous)

    @classmethod
    def customize_spec(cls, spec: Any) -> Any:
        if spec.kv_quant_mode != internals.KVQuantMode.CUSTOM:
            return super().customize_spec(spec)
        token_bytes = 2 * packed_kv.words_per_token(spec.head_size)
        return dataclasses.replace(spec, state_content_bytes=token_bytes)


class SplitBuilder(internals.TritonAttentionMetadataBuilder):
    def build(
        self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False
    ) -> Any:
        """Return vLLM's metadata for a step, with our plan for its `prompts`, if it has any."""
        common, config = common_attn_metadata, self.vllm_config
        step = super().build(common_prefix_len, common, fast_build)
        step.prompts, most_decoded = None, config.num_speculative_tokens + 1
        if step.max_query_len > most_decoded and common.seq_lens_cpu_upper_bound is not None:
            new = common.query_start_loc_cpu.diff().tolist()
            lengths = common.seq_lens_cpu_upper_bound.tolist()[: len(new)]
            context_length = config.model_config.max_model_len
            step.prompts = prompts.plan(_batch_of(step), new, lengths, most_decoded, context_length)
        return step


class SplitImpl(internals.TritonAttentionImpl):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        config, self._attention = internals.get_current_vllm_config(), None
        dtype = config.model_config.dtype
        self._is_fp8 = self.kv_cache_dtype in FP8_CACHES
        self._is_packed = self.kv_cache_dtype == PACKED
        is_plain = (
            self.attn_type == "decoder"
            and self.head_size in HEAD_SIZES
            and self.kv_cache_dtype in ("auto", "bfloat16", "float16", PACKED, *FP8_CACHES)
            and (self.sliding_window, self.chunk_lookback) == ((-1, -1), -1)
            and not self.logits_soft_cap
            and self.alibi_slopes is None
            and self.sinks is None
            and dtype != torch.float32
        )
        if self._is_packed and (
            not is_plain or dtype != torch.bfloat16 or self.kv_sharing_target_layer_name
        ):
            raise ValueError(
                f"{CANNOT_PACK} this model. It needs bfloat16, heads of size 64 or 128, and full "
                "attention in every layer."
            )
        if is_plain:
            self.supports_quant_query_input = False
            stored = torch.int16 if self._is_packed else self.fp8_dtype if self._is_fp8 else dtype
            layer = AttentionShape(
                self.num_heads, self.num_kv_heads, self.head_size,
                config.num_speculative_tokens + 1, config.scheduler_config.max_num_seqs,
                dtype, stored,
            )  # fmt: skip
            self._attention = attention_for(layer, config.model_config.max_model_len)

    def fused_output_quant_supported(self, quant_key: object) -> bool:
        return False

    def do_kv_cache_update(
        self, layer: Any, key: torch.Tensor, value: torch.Tensor, kv_cache: torch.Tensor,
        slot_mapping: torch.Tensor,
    ) -> None:  # fmt: skip
        if self._is_packed:
            packed_kv.write(key, value, kv_cache, slot_mapping)
        else:
            super().do_kv_cache_update(layer, key, value, kv_cache, slot_mapping)

    def forward(
        self, layer: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor,
        kv_cache: torch.Tensor, attn_metadata: Any, output: torch.Tensor, **scales: Any,
    ) -> Any:  # fmt: skip
        step = attn_metadata
        if step is None:  # vLLM is profiling its memory
            return output.fill_(0)
        if obstacle := self._obstacle(step, query, output):
            if self._is_packed:
                raise ValueError(f"{CANNOT_PACK} {obstacle}.")
            return super().forward(layer, query, key, value, kv_cache, step, output, **scales)
        assert self._attention
        factors = (layer._k_scale, layer._v_scale) if self._is_fp8 else None
        cache = kv_cache.view(self.fp8_dtype) if self._is_fp8 else kv_cache
        tokens = step.num_actual_tokens
        self._attention(
            query[:tokens], key, value, cache, _batch_of(step), step.prompts, output[:tokens],
            self.scale, factors,
        )  # fmt: skip
        return output

    def _obstacle(self, step: Any, *tensors: torch.Tensor) -> str | None:
        """Return what keeps our kernels from this step, or None."""
        if not self._attention:
            return "this layer"
        if step.causal is not True or (step.mm_prefix_range, step.rswa_window) != (None, None):
            return "attention that is not causal"
        if any(tensor.stride()[1:] != (tensor.shape[2], 1) for tensor in tensors):
            return "this model's layout of queries"
        if step.max_query_len <= self._attention.most_decoded:
            return None
        if self._is_fp8 or not step.prompts:
            return "these prompts"
        # A graph would replay this step's plan for every other step.
        return "CUDA graphs of prompts" if torch.cuda.is_current_stream_capturing() else None


def _batch_of(step: Any) -> Batch:
    return Batch(step.query_start_loc, step.seq_lens, step.block_table)
