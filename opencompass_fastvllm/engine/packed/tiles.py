"""Finds the fastest tiles for a matrix's shape on this GPU, and caches them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch

from opencompass_fastvllm.engine import tuning_cache
from opencompass_fastvllm.engine.packed.format import Packed
from opencompass_fastvllm.engine.packed.kernels import Tile, fits_scratch, multiply
from opencompass_fastvllm.engine.timing import time_each

# Keyed by the largest batch that they multiply. Several of each size fit Ada's shared memory.
CANDIDATES = {
    16: (Tile(64, 64, 3, 4), Tile(64, 64, 4, 4), Tile(64, 128, 3, 4), Tile(64, 32, 5, 4)),
    32: (Tile(64, 64, 3, 4), Tile(64, 64, 4, 4), Tile(64, 32, 4, 4)),
    64: (Tile(128, 32, 3, 8), Tile(64, 32, 4, 4), Tile(64, 64, 3, 4), Tile(128, 64, 3, 8)),
    128: (
        Tile(128, 32, 2, 8), Tile(128, 16, 4, 8), Tile(64, 32, 3, 4), Tile(128, 32, 4, 8),
        Tile(256, 32, 3, 8),
    ),
}  # fmt: skip
SPLITS = (1, 2, 3, 4, 6, 8)
CUBLAS = "cuBLAS"


class Tuning(NamedTuple):
    tiles: dict[int, Tile]
    time_against_cublas: float  # at the fewest tokens


_by_shape: dict[tuple[int, int], Tuning] = {}


def tuning_for(matrix: Packed, plain: torch.Tensor) -> Tuning:
    if matrix.shape not in _by_shape:
        _by_shape[matrix.shape] = _tune(matrix, plain)
    return _by_shape[matrix.shape]


def _tune(matrix: Packed, plain: torch.Tensor) -> Tuning:
    height, width = matrix.shape
    tiles = {
        f"{tokens} {tile}": (tokens, tile)
        for tokens, candidates in CANDIDATES.items()
        for tile in (base._replace(splits=splits) for base in candidates for splits in SPLITS)
        if width % (4 * tile.inputs) == 0 and fits_scratch(tile, tokens, height)
    }
    sources = {tokens: plain.new_ones(tokens, width) for tokens in CANDIDATES}
    runs: dict[str, Callable[[], object]] = {
        name: partial(multiply, sources[tokens], matrix, None, tile)
        for name, (tokens, tile) in tiles.items()
    }
    runs[CUBLAS] = partial(torch.nn.functional.linear, sources[min(CANDIDATES)], plain)
    file = tuning_cache.file_for("tiles", torch.cuda.get_device_name(), matrix.shape)
    times = tuning_cache.least_times(file, partial(time_each, runs))
    best = {
        tokens: min(
            (times[name], tile)
            for name, (size, tile) in tiles.items()
            if size == tokens and name in times
        )
        for tokens in CANDIDATES
    }
    quickest = {tokens: tile for tokens, (_, tile) in best.items()}
    return Tuning(quickest, best[min(CANDIDATES)][0] / times[CUBLAS])
