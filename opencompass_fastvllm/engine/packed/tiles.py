"""Finds the quickest tiles for a matrix's shape on this card, and remembers them."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from triton.runtime.errors import OutOfResources
from triton.testing import do_bench

from opencompass_fastvllm.engine import remembered
from opencompass_fastvllm.engine.packed.format import Packed
from opencompass_fastvllm.engine.packed.kernels import Tile, fits_scratch, multiply

# By the most tokens that they multiply. The narrowest of each suits every width, and Ada.
CANDIDATES = {
    16: (Tile(64, 64, 3, 4), Tile(64, 64, 4, 4), Tile(64, 128, 3, 4), Tile(64, 32, 5, 4)),
    32: (Tile(64, 64, 3, 4), Tile(64, 64, 4, 4), Tile(64, 32, 4, 4)),
    64: (Tile(128, 32, 3, 8), Tile(64, 32, 4, 4), Tile(64, 64, 3, 4), Tile(128, 64, 3, 8)),
    128: (Tile(128, 32, 2, 8), Tile(128, 32, 4, 8), Tile(256, 32, 3, 8)),
}
SPLITS = (1, 2, 3, 4, 6, 8)


class Tuning(NamedTuple):
    tiles: dict[int, Tile]
    time_against_cublas: float  # at the fewest tokens


def tuning_for(matrix: Packed, plain: torch.Tensor) -> Tuning:
    file = remembered.file_for("tiles", matrix.shape, list(CANDIDATES.items()))
    if not (known := remembered.recall(file)):
        timed = [min(_timed_tiles(matrix, tokens)) for tokens in CANDIDATES]
        source = plain.new_ones(min(CANDIDATES), matrix.shape[1])
        cublas = _milliseconds(functools.partial(torch.nn.functional.linear, source, plain))
        known = [[tile for _, tile in timed], timed[0][0] / cublas]
        remembered.keep(file, known)
    tiles, ratio = known
    return Tuning(dict(zip(CANDIDATES, map(Tile._make, tiles), strict=True)), ratio)


def _timed_tiles(matrix: Packed, tokens: int) -> Iterator[tuple[float, Tile]]:
    height, width = matrix.shape
    source = matrix.exception_values.new_ones(tokens, width)
    for candidate in CANDIDATES[tokens]:
        with contextlib.suppress(OutOfResources):
            for tile in (candidate._replace(splits=splits) for splits in SPLITS):
                if width % (4 * tile.inputs) == 0 and fits_scratch(tile, tokens, height):
                    run = functools.partial(multiply, source, matrix, None, tile)
                    yield _milliseconds(run), tile


def _milliseconds(run: Callable[[], object]) -> float:
    return float(do_bench(run, warmup=1, rep=4, return_mode="median"))
