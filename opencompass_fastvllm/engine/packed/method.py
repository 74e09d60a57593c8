"""A vLLM quantisation method that packs a checkpoint's linear layers as they are loaded."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn.functional import linear

from opencompass_fastvllm.checkpoints.tensors import lacks_weights
from opencompass_fastvllm.engine import internals
from opencompass_fastvllm.engine.extensions import figures
from opencompass_fastvllm.engine.packed.format import Unpackable
from opencompass_fastvllm.engine.packed.product import checked_product
from opencompass_fastvllm.settings.extensions import PACKED

# Only vLLM's own loggers reach the engine's log.
log = internals.init_logger(f"vllm.{PACKED}")
# These formats load a layer through its weight loader, which counts the elements loaded.
CHECKPOINT_FORMATS = ("auto", "hf", "safetensors", "pt")
# Keyed by the address of the placeholder that replaces a layer's weight. A compiled graph is then
# the same whichever matrices were packed, and code that reads the weight itself fails at once.
_products: dict[int, Callable[..., torch.Tensor]] = {}


@torch.library.custom_op("fastvllm::packed_linear", mutates_args=())
def packed_linear(
    source: torch.Tensor, handle: torch.Tensor, bias: torch.Tensor | None, height: int
) -> torch.Tensor:
    flat = source.reshape(-1, source.shape[-1]).contiguous()
    return _products[handle.data_ptr()](flat, bias=bias).view(*source.shape[:-1], height)


@packed_linear.register_fake
def _(source: torch.Tensor, handle: object, bias: object, height: int) -> torch.Tensor:
    return source.new_empty(*source.shape[:-1], height)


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
        plain, started = layer.weight.data, time.perf_counter()
        # Otherwise the packed matrix would pin a freed block, and keep it from the KV cache.
        torch.cuda.empty_cache()
        product: Callable[..., torch.Tensor]
        try:
            product, outcome = checked_product(plain), "packed_matrices"
        except Unpackable as reason:
            log.warning("%s is not packed, since %s.", layer.prefix, reason)
            product, outcome = partial(linear, weight=plain), "unpacked_matrices"
        internals.replace_parameter(layer, "weight", plain.new_zeros(1))
        _products[layer.weight.data_ptr()] = product
        for name, more in ((outcome, 1), ("packing_seconds", time.perf_counter() - started)):
            figures[name] = figures.get(name, 0) + more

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

    def get_quant_method(self, layer: torch.nn.Module, prefix: str) -> PackedLinear | None:
        return PackedLinear() if isinstance(layer, internals.LinearBase) else None


def register() -> None:
    internals.register_quantization_config(PACKED)(PackedConfig)
