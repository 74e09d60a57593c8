"""Packs a layer's weight, and multiplies by it."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn.functional import linear

from opencompass_fastvllm.engine import internals
from opencompass_fastvllm.engine.extensions import figures
from opencompass_fastvllm.engine.packed.format import Unpackable
from opencompass_fastvllm.engine.packed.product import checked_product
from opencompass_fastvllm.settings.extensions import PACKED

# Only vLLM's own loggers reach the engine's log.
log = internals.init_logger(f"vllm.{PACKED}")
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


def pack_layer(layer: Any) -> torch.Tensor:
    """Pack the layer's weight, and return the placeholder that must replace it."""
    plain, started = layer.weight.data, time.perf_counter()
    # Otherwise the packed matrix would pin a freed block, and keep it from the KV cache.
    torch.cuda.empty_cache()
    product: Callable[..., torch.Tensor]
    try:
        product, outcome = checked_product(plain), "packed_matrices"
    except Unpackable as reason:
        log.warning("%s is not packed, since %s.", layer.prefix, reason)
        product, outcome = partial(linear, weight=plain), "unpacked_matrices"
    placeholder = plain.new_zeros(1)
    _products[placeholder.data_ptr()] = product
    for name, more in ((outcome, 1), ("packing_seconds", time.perf_counter() - started)):
        figures[name] = figures.get(name, 0) + more
    return placeholder
