"""Triton kernels that multiply by a packed matrix, and that unpack one."""

import functools
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from opencompass_fastvllm.engine.packed.format import BLOCK_COLUMNS, BLOCK_ROWS, EXPONENTS, Packed

SCRATCH_BYTES = 128 << 20
MOST_TILES = 1 << 14
EXCEPTIONS_AT_ONCE = tl.constexpr(32)
# What the code 0, which every exception has, stands for before its row's scale.
FLOOR = tl.constexpr(2.0 ** (1 - EXPONENTS))
DOWN, ACROSS = tl.constexpr(BLOCK_ROWS), tl.constexpr(BLOCK_COLUMNS)
# From the first of three words that belong together to the second, and from that to the third.
PLANE = tl.constexpr(BLOCK_ROWS * BLOCK_COLUMNS)


class Tile(NamedTuple):
    outputs: int
    inputs: int  # from each quarter of a row
    stages: int
    warps: int
    splits: int = 1


@triton.jit
def _row_offset(row: tl.tensor, quarter: tl.tensor) -> tl.tensor:
    return row // DOWN * (3 * DOWN * quarter) + row % DOWN * ACROSS


@triton.jit
def _column_offset(column: tl.tensor) -> tl.tensor:
    return column // ACROSS * (3 * PLANE) + column % ACROSS


@triton.jit
def _in_place(words: tl.tensor) -> tl.tensor:
    """Two weights an instruction: keeps the sign and the low 11 bits, and sets the rest."""
    return tl.inline_asm_elementwise(
        "lop3.b32 $0, $1, 0x87FF87FF, 0x38003800, 0xEA;", "=r,r", [words], tl.bfloat16, True, 2
    )


@triton.jit
def _gathered(first: tl.tensor, second: tl.tensor, third: tl.tensor) -> tl.tensor:
    return tl.inline_asm_elementwise(
        """{ .reg .b32 moved, sum;
        shr.u32 moved, $1, 11; lop3.b32 sum, moved, 0x000F000F, 0x38003800, 0xEA;
        shr.u32 moved, $2, 7;  lop3.b32 sum, moved, 0x00F000F0, sum, 0xEA;
        shr.u32 moved, $3, 3;  lop3.b32 sum, moved, 0x07000700, sum, 0xEA;
        shl.b32 moved, $3, 1;  lop3.b32 $0, moved, 0x80008000, sum, 0xEA; }""",
        "=r,r,r,r", [first, second, third], tl.bfloat16, True, 2,
    )  # fmt: skip


@triton.jit(do_not_specialize=["tokens", "splits", "has_bias"])
def multiply_tile(
    source: tl.tensor, result: tl.tensor, bias: tl.tensor, words: tl.tensor, scales: tl.tensor,
    exception_starts: tl.tensor, exception_places: tl.tensor, exception_values: tl.tensor,
    partials: tl.tensor, arrivals: tl.tensor, tokens: tl.tensor, height: tl.tensor,
    quarter: tl.tensor, splits: tl.tensor, has_bias: tl.tensor,
    TOKENS: tl.constexpr, OUTPUTS: tl.constexpr, INPUTS: tl.constexpr,
) -> None:  # fmt: skip
    tile, split, width = tl.program_id(0), tl.program_id(1), 4 * quarter
    outputs, token = tile * OUTPUTS + tl.arange(0, OUTPUTS), tl.arange(0, TOKENS)
    # Edges read real rows again, so they need no mask. Every program reads the tokens, so spare
    # ones take each row in turn. If all took the last, 40 tokens would be slower than 64.
    rows, vectors = tl.minimum(outputs, height - 1), source + token % tokens * width
    steps = quarter // INPUTS
    first_step, last_step = steps * split // splits, steps * (split + 1) // splits
    column, columns = first_step * INPUTS, tl.arange(0, INPUTS)
    in_step = _row_offset(rows, quarter)[:, None] + _column_offset(columns)[None, :]
    inputs = vectors[None, :] + (column + columns)[:, None]
    # These are needed after the loop, which hides the wait for them.
    scale = tl.load(scales + rows)[:, None]
    begin = tl.load(exception_starts + tile * OUTPUTS) + split * EXCEPTIONS_AT_ONCE
    end = tl.load(exception_starts + tl.minimum(tile * OUTPUTS + OUTPUTS, height))
    total = tl.zeros([OUTPUTS, TOKENS], tl.float32)
    for _ in range(first_step, last_step):
        # The offset is already a multiple of 16. Triton fetches ahead only if it can see that.
        weights = words + _column_offset(column) // 16 * 16 + in_step
        first, second = tl.load(weights), tl.load(weights + PLANE)
        third = tl.load(weights + 2 * PLANE)
        total = tl.dot(_in_place(first), tl.load(inputs), total)
        total = tl.dot(_in_place(second), tl.load(inputs + quarter), total)
        total = tl.dot(_in_place(third), tl.load(inputs + 2 * quarter), total)
        total = tl.dot(_gathered(first, second, third), tl.load(inputs + 3 * quarter), total)
        column += INPUTS
        inputs += INPUTS
    total *= scale

    for at in tl.range(begin, end, splits * EXCEPTIONS_AT_ONCE, num_stages=1):
        each = at + tl.arange(0, EXCEPTIONS_AT_ONCE)
        places = tl.load(exception_places + each, each < end, 0)
        values = tl.load(exception_values + each, each < end, 0.0).to(tl.float32)
        met = tl.load(vectors[None, :] + (places % width)[:, None], (each < end)[:, None], 0.0)
        is_in_row = outputs[:, None] == (places // width)[None, :]
        total = tl.dot(tl.where(is_in_row, -FLOOR * scale, 0.0).to(tl.bfloat16), met, total)
        total = tl.dot(tl.where(is_in_row, values[None, :], 0.0).to(tl.bfloat16), met, total)

    spots = token[None, :] * height + outputs[:, None]
    real, is_last = (token < tokens)[None, :] & (outputs < height)[:, None], splits == 1
    if splits > 1:  # the last to arrive adds the parts, always in the same order
        tl.store(partials + split * tokens * height + spots, total, real)
        tl.debug_barrier()
        is_last = tl.atomic_add(arrivals + tile, 1) == splits - 1
        if is_last:
            tl.store(arrivals + tile, 0)
            total = tl.zeros([OUTPUTS, TOKENS], tl.float32)
            for part in range(splits):
                part_spots = partials + part * tokens * height + spots
                total += tl.load(part_spots, real, 0.0, cache_modifier=".cg")
    if is_last:
        total += tl.load(bias + rows, has_bias != 0, 0.0).to(tl.float32)[:, None]
        tl.store(result + spots, total, real)


@triton.jit(do_not_specialize=["first_row"])
def unpack_row(
    result: tl.tensor, words: tl.tensor, scales: tl.tensor, exception_starts: tl.tensor,
    exception_places: tl.tensor, exception_values: tl.tensor, first_row: tl.tensor,
    quarter: tl.tensor, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    row, width = first_row + tl.program_id(0), 4 * quarter
    words += _row_offset(row, quarter)
    scale = tl.load(scales + row)
    result += tl.program_id(0) * width
    for start in range(0, quarter, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        weights, real = words + _column_offset(columns), columns < quarter
        first, second = tl.load(weights, real), tl.load(weights + PLANE, real)
        third, spots = tl.load(weights + 2 * PLANE, real), result + columns
        tl.store(spots, _in_place(first).to(tl.float32) * scale, real)
        tl.store(spots + quarter, _in_place(second).to(tl.float32) * scale, real)
        tl.store(spots + 2 * quarter, _in_place(third).to(tl.float32) * scale, real)
        tl.store(spots + 3 * quarter, _gathered(first, second, third).to(tl.float32) * scale, real)
    tl.debug_barrier()
    end = tl.load(exception_starts + row + 1)
    for at in range(tl.load(exception_starts + row), end, EXCEPTIONS_AT_ONCE):
        each = at + tl.arange(0, EXCEPTIONS_AT_ONCE)
        places = tl.load(exception_places + each, each < end) - row * width
        tl.store(result + places, tl.load(exception_values + each, each < end), each < end)


@functools.cache
def scratch(device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the scratch buffers, which all layers share since they run one at a time."""
    space = torch.empty(SCRATCH_BYTES // 4, dtype=torch.float32, device=device)
    return space, torch.zeros(MOST_TILES, dtype=torch.int32, device=device)


def token_block(tokens: int) -> int:
    return max(16, int(triton.next_power_of_2(tokens)))


def fits_scratch(tile: Tile, tokens: int, height: int) -> bool:
    fits = 4 * tile.splits * tokens * height <= SCRATCH_BYTES
    return tile.splits == 1 or (fits and height <= MOST_TILES * tile.outputs)


def multiply(
    source: torch.Tensor, matrix: Packed, bias: torch.Tensor | None, tile: Tile
) -> torch.Tensor:
    tokens, (height, width) = len(source), matrix.shape
    result = source.new_empty(tokens, height)
    multiply_tile[triton.cdiv(height, tile.outputs), tile.splits](
        source, result, source if bias is None else bias, *matrix, *scratch(source.device),
        tokens, height, width // 4, tile.splits, int(bias is not None), token_block(tokens),
        tile.outputs, tile.inputs, num_stages=tile.stages, num_warps=tile.warps,
    )  # fmt: skip
    return result


def row_slices(matrix: Packed) -> list[slice]:
    """Split the rows into even slices that fit the scratch space, aligned for cuBLAS."""
    height, width = matrix.shape
    parts = triton.cdiv(height, SCRATCH_BYTES // (2 * width) // 128 * 128)
    step = triton.cdiv(height, parts * 128) * 128
    return [slice(first, min(first + step, height)) for first in range(0, height, step)]


def unpack(matrix: Packed, rows: slice) -> torch.Tensor:
    """Unpack rows into the scratch space. The result is valid only until the next call."""
    width, count = matrix.shape[1], rows.stop - rows.start
    result = scratch(matrix.words.device)[0].view(torch.bfloat16)[: count * width]
    unpack_row[(count,)](result, *matrix, rows.start, width // 4, COLUMNS=1024)
    return result.view(count, width)


def multiply_unpacked(
    source: torch.Tensor, matrix: Packed, bias: torch.Tensor | None
) -> torch.Tensor:
    """Unpack the matrix and multiply with cuBLAS, which is faster for a compute-bound prefill."""
    result = source.new_empty(len(source), matrix.shape[0])
    for rows in row_slices(matrix):
        if bias is None:
            torch.mm(source, unpack(matrix, rows).T, out=result[:, rows])
        else:
            result[:, rows] = torch.addmm(bias[rows], source, unpack(matrix, rows).T)
    return result
