"""Runs one attention layer for a step, with each sequence on the kernel that suits it."""

from typing import NamedTuple

import torch

from opencompass_fastvllm.engine import internals
from opencompass_fastvllm.engine.attention import prompts
from opencompass_fastvllm.engine.attention.kernel import Batch, SplitAttention


class AttentionShape(NamedTuple):
    """The facts of an attention layer that its kernel depends on."""

    heads: int
    kv_heads: int
    dim: int
    most_new: int
    most_sequences: int
    dtype: torch.dtype
    cache_dtype: torch.dtype

    @property
    def is_packed(self) -> bool:
        return self.cache_dtype is torch.int16


class LayerAttention:
    """Holds the kernels and buffers that all layers of one shape share."""

    def __init__(
        self, layer: AttentionShape, decoding: SplitAttention, context_length: int,
        device: torch.device,
    ) -> None:  # fmt: skip
        self.most_decoded, self._decoding, self._scratch = layer.most_new, decoding, None
        self._flash_version = internals.get_flash_attn_version(head_size=layer.dim)
        self._unit_factors = (torch.ones((), dtype=torch.float32, device=device),) * 2
        if layer.is_packed:
            self._scratch = prompts.scratch_for(context_length, layer.kv_heads, layer.dim, device)

    def __call__(
        self, query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, cache: torch.Tensor,
        batch: Batch, planned: prompts.Prompts | None, output: torch.Tensor, scale: float,
        factors: tuple[torch.Tensor, ...] | None = None,
    ) -> None:  # fmt: skip
        """Attend into `output`. `factors` are an FP8 cache's scales for its keys and values."""
        if planned:
            prompts.attend(
                planned, query, keys, values, cache, self._scratch, output, scale,
                self._flash_version,
            )  # fmt: skip
            batch = batch.rows(0, planned.first)
        if len(batch.lengths):
            self._decoding(query, cache, batch, output, scale, *factors or self._unit_factors)
