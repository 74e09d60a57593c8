"""The bytes that one token takes in one KV head, for each of vLLM's `kv_cache_dtype`s."""

import math
from typing import NamedTuple


class KVFormat(NamedTuple):
    key_bits: float  # for each number, with its share of any scale that a group of numbers has
    value_bits: float
    scale_bytes: int = 0  # for the whole head
    # vLLM leaves this many layers at each end of the model unquantised.
    boundary_layers: int = 0

    def head_bytes(self, head_size: int) -> int:
        sides = (math.ceil(head_size * bits / 8) for bits in (self.key_bits, self.value_bits))
        return sum(sides) + self.scale_bytes


SIXTEEN_BITS, FP8, NVFP4 = KVFormat(16, 16), KVFormat(8, 8), KVFormat(4.5, 4.5)
PACKED_KV = KVFormat(12, 12, 2)  # ours, which `pack_kv` turns on
KV_FORMATS = {
    "float16": SIXTEEN_BITS,
    "bfloat16": SIXTEEN_BITS,
    **dict.fromkeys(("fp8", "fp8_e4m3", "fp8_e5m2", "fp8_inc", "fp8_ds_mla"), FP8),
    "fp8_per_token_head": KVFormat(8, 8, 8),
    "int8_per_token_head": KVFormat(8, 8, 8),
    "int4_per_token_head": KVFormat(4, 4, 8),
    "nvfp4": NVFP4,
    "nvfp4_4over6": NVFP4,
    "turboquant_k8v4": KVFormat(8, 4, 4, boundary_layers=2),
    "turboquant_4bit_nc": KVFormat(4, 4, 6, boundary_layers=2),
    "turboquant_k3v4_nc": KVFormat(3, 4, 6, boundary_layers=2),
    "turboquant_3bit_nc": KVFormat(3, 3, 6, boundary_layers=2),
    "ultraquant_4bit": KVFormat(4.25, 4.25, boundary_layers=2),
}
