"""Frees GPU memory from the two matrices that have a row for each token.

A step reads only a few rows of the input embedding, so it stays in host memory. `lm_head` is
packed like any other linear layer.
"""

from typing import Any

import torch

from opencompass_fastvllm.engine import internals
from opencompass_fastvllm.engine.packed.layers import pack_layer, packed_linear
from opencompass_fastvllm.settings.extensions import DRAFTER


# Opaque to torch.compile, which would read a row over PCIe once for each of its uses.
@torch.library.custom_op("fastvllm::host_embedding", mutates_args=())
def host_embedding(tokens: torch.Tensor, table: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.embedding(tokens, table)


@host_embedding.register_fake
def _(tokens: torch.Tensor, table: torch.Tensor) -> torch.Tensor:
    return table.new_empty(*tokens.shape, table.shape[1])


class HostEmbedding(internals.UnquantizedEmbeddingMethod):
    def process_weights_after_loading(self, layer: Any) -> None:
        weight = layer.weight.data
        layer.host_weight = torch.empty_like(weight, device="cpu", pin_memory=True).copy_(weight)
        layer.weight.data = internals.get_accelerator_view_from_cpu_tensor(layer.host_weight)

    def embedding(self, layer: Any, input_: torch.Tensor) -> Any:
        return host_embedding(input_, layer.weight)


class PackedHead(internals.UnquantizedEmbeddingMethod):
    def process_weights_after_loading(self, layer: Any) -> None:
        # vLLM's `replace_parameter` would keep this layer's old storage, for reloading into.
        layer.weight.data = pack_layer(layer)

    def apply(self, layer: Any, x: torch.Tensor, bias: torch.Tensor | None = None) -> Any:
        return packed_linear(x, layer.weight, bias, layer.num_embeddings_per_partition)


def method_for(layer: torch.nn.Module) -> HostEmbedding | PackedHead | None:
    """Return the method for an embedding or `lm_head`, or None if other code reads its weight."""
    config = internals.get_current_vllm_config()
    model, speculation = config.model_config, config.speculative_config
    is_tied = model.word_embeddings_untied_by_checkpoint or any(
        getattr(part, "tie_word_embeddings", False)
        for part in (model.hf_config, model.hf_text_config)
    )
    has_draft_model = speculation and speculation.custom_method != DRAFTER
    if is_tied or has_draft_model or config.lora_config or model.head_dtype != model.dtype:
        return None
    return PackedHead() if isinstance(layer, internals.ParallelLMHead) else HostEmbedding()
