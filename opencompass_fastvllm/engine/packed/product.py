"""Builds a linear layer's product from packed weights, and checks that it is right and fast."""

from dataclasses import dataclass

import torch

from opencompass_fastvllm.engine.packed import kernels
from opencompass_fastvllm.engine.packed.format import Packed, Unpackable, pack
from opencompass_fastvllm.engine.packed.tiles import tuning_for

# Relative to the norm. Two orders of summing differ by one rounding in a few of the results.
MOST_ERROR = 2.0**-8
# Packing is chosen only where the larger batch gains far more than this slowdown costs.
MOST_TIME_AGAINST_CUBLAS = 1.3


@dataclass(frozen=True)
class Product:
    matrix: Packed
    tiles: dict[int, kernels.Tile]

    def __call__(self, source: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        if len(source) and (tile := self.tiles.get(kernels.token_block(len(source)))):
            return kernels.multiply(source, self.matrix, bias, tile)
        return kernels.multiply_unpacked(source, self.matrix, bias)


def checked_product(plain: torch.Tensor) -> Product:
    matrix = pack(plain)
    for rows in kernels.row_slices(matrix):
        unpacked = kernels.unpack(matrix, rows)
        if not torch.equal(unpacked.view(torch.int16), plain[rows].view(torch.int16)):
            raise Unpackable("unpacking did not give back its bits")
    tuning = tuning_for(matrix, plain)
    if tuning.time_against_cublas > MOST_TIME_AGAINST_CUBLAS:
        raise Unpackable(f"it takes {tuning.time_against_cublas:.1f} times as long on this GPU")
    product = Product(matrix, tuning.tiles)
    generator = torch.Generator(plain.device).manual_seed(0)
    for tokens in tuning.tiles:
        source = plain.new_empty(tokens - 1, plain.shape[1]).normal_(generator=generator)
        expected = torch.nn.functional.linear(source, plain).float()
        if not (product(source) - expected).norm() <= MOST_ERROR * expected.norm():
            raise Unpackable("its product differs from cuBLAS's")
    return product
