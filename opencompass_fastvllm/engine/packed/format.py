"""Packs a bfloat16 matrix into 12 bits per weight."""

import math
from typing import NamedTuple

import torch

EXPONENTS = 16  # what four bits can encode
# An outlier must not push the rest of its row out of range.
MOST_ABOVE_MEAN = 6
# Words are stored in blocks, so that a tile of the product reads one unbroken run of memory.
BLOCK_ROWS, BLOCK_COLUMNS = 64, 32
COLUMN_MULTIPLE = 4 * BLOCK_COLUMNS
MOST_EXCEPTIONS = 0.002  # as a share of the weights; more would slow the product
WEIGHTS_AT_ONCE = 1 << 24


class Packed(NamedTuple):
    words: torch.Tensor  # blocks down × blocks across × 3 × BLOCK_ROWS × BLOCK_COLUMNS
    scales: torch.Tensor  # by row, the power of two that its top exponent stands for
    exception_starts: torch.Tensor  # by row, and the end of the last
    exception_places: torch.Tensor  # in the flattened matrix
    exception_values: torch.Tensor

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.scales), COLUMN_MULTIPLE * self.words.shape[1]


class Unpackable(Exception):
    """A matrix cannot be packed. The message completes "it is not packed, since"."""


def pack(matrix: torch.Tensor) -> Packed:
    rows, columns = matrix.shape
    if matrix.dtype != torch.bfloat16:
        raise Unpackable("it is not bfloat16")
    if columns % COLUMN_MULTIPLE or not 0 < matrix.numel() < 2**31:
        raise Unpackable("the kernel does not take its shape")
    blocks = (math.ceil(rows / BLOCK_ROWS), columns // COLUMN_MULTIPLE)
    words = matrix.new_empty((*blocks, 3, BLOCK_ROWS, BLOCK_COLUMNS), dtype=torch.int16)
    scales = matrix.new_empty(rows, dtype=torch.float32)
    places, allowed = [], MOST_EXCEPTIONS * matrix.numel()
    step = BLOCK_ROWS * max(1, WEIGHTS_AT_ONCE // columns // BLOCK_ROWS)
    for first in range(0, rows, step):
        part = slice(first, first + step)
        by_row, scales[part], outside = _pack_rows(matrix[part])
        words[first // BLOCK_ROWS : (first + step) // BLOCK_ROWS] = _in_blocks(by_row)
        places.append(outside.flatten().nonzero().flatten() + first * columns)
        if (allowed := allowed - len(places[-1])) < 0:
            raise Unpackable("too many of its weights are zero, or far from the rest of their row")
    flat = torch.cat(places)
    starts = torch.searchsorted(flat, torch.arange(rows + 1, device=matrix.device) * columns)
    return Packed(words, scales, starts.int(), flat.int(), matrix.flatten()[flat])


def _in_blocks(words: torch.Tensor) -> torch.Tensor:
    """Rearrange 3 × rows × a quarter of the columns, and fill the last blocks with zeros."""
    filled = torch.nn.functional.pad(words, (0, 0, 0, -words.shape[1] % BLOCK_ROWS))
    blocks = filled.unflatten(2, (-1, BLOCK_COLUMNS)).unflatten(1, (-1, BLOCK_ROWS))
    return blocks.permute(1, 3, 0, 2, 4)


def _pack_rows(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    bits = rows.view(torch.int16)
    exponents = bits >> 7 & 0xFF
    mean = exponents.sum(1, keepdim=True) // (exponents > 0).sum(1, keepdim=True).clamp(min=1)
    # Neither end of the range may be a subnormal, an infinity or a NaN.
    top = torch.minimum(exponents.amax(1, keepdim=True), mean + MOST_ABOVE_MEAN)
    top = top.clamp(EXPONENTS, 254).short()
    is_zero = ~(bits & 0x7FFF).bool().any(1, keepdim=True)  # then a scale of 0 keeps the signs
    kept = torch.where(is_zero, 0, exponents - (top - EXPONENTS + 1))
    outside = (kept < 0) | (kept >= EXPONENTS)
    codes = torch.where(outside, 0, bits & ~0x7F80 | kept << 7)
    first, second, third, fourth = codes.chunk(4, 1)
    # Three weights lie in place, and the fourth in their spare exponent bits.
    words = [
        first | (fourth & 0xF) << 11,
        second | (fourth & 0xF0) << 7,
        third | (fourth & 0x700) << 3 | (fourth >> 1 & 0x4000),
    ]
    scales = torch.where(is_zero, 0, top.int() << 23).view(torch.float32)
    return torch.stack(words), scales.flatten(), outside
