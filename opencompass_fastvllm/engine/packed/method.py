"""A vLLM quantisation method that packs a checkpoint's linear layers as they are loaded."""

from typing import Any

import torch

from opencompass_fastvllm.checkpoints.tensors import lacks_weights
from opencompass_fastvllm.engine import internals
from opencompass_fastvllm.engine.packed import vocabulary
from opencompass_fastvllm.engine.packed.layers import pack_layer, packed_linear
from opencompass_fastvllm.settings.extensions import PACKED

# These formats load a layer through its weight loader, which counts the elements loaded.
CHECKPOINT_FORMATS = ("auto", "hf", "safetensors", "pt")


class PackedLinear(internals.OnlineLinearBase):
    activation_quant_key = None

    def __init__(self) -> None:
        super().__init__()
        load_format = internals.get_current_vllm_config().load_config.load_format
        self._reads_a_checkpoint = load_format in CHECKPOINT_FORMATS

    def process_weights_after_loading(self, layer: Any) -> None:
        if layer.weight.dim() == 1:  # vLLM calls again when the whole model has loaded
            return
        # vLLM counts a bias only if it comes after its weights, so we expect the weights alone.
        loaded = internals.get_layerwise_info(layer).load_numel
        if self._reads_a_checkpoint and loaded < layer.weight.numel():
            raise ValueError(lacks_weights([layer.prefix]))  # vLLM has filled the gap with zeros
        internals.replace_parameter(layer, "weight", pack_layer(layer))

    def apply(self, layer: Any, x: torch.Tensor, bias: torch.Tensor | None = None) -> Any:
        return packed_linear(x, layer.weight, bias, layer.output_size_per_partition)


class PackedConfig(internals.QuantizationConfig):
    def get_name(self) -> str:
        return PACKED

    def get_supported_act_dtypes(self) -> list[torch.dtype]:
        return [torch.bfloat16]

    @classmethod
    def get_min_capability(cls) -> int:
        return 80

    @staticmethod
    def get_config_filenames() -> list[str]:
        return []

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "PackedConfig":
        return cls()

    def get_quant_method(self, layer: torch.nn.Module, prefix: str) -> Any:
        if isinstance(layer, internals.VocabParallelEmbedding):
            return vocabulary.method_for(layer)
        return PackedLinear() if isinstance(layer, internals.LinearBase) else None


def register() -> None:
    internals.register_quantization_config(PACKED)(PackedConfig)
