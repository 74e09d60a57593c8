"""The KV format of 12 bits a number, and the kernels that write and unpack it.

One head's key or value is a vector, whose largest exponent is stored once, as its `top`. Each
number becomes a code: a bfloat16 with an exponent of 0 to 15, in which 15 stands for the top.
Three 16-bit words hold four codes, one from each quarter of the vector. docs/speed.md has the
error bound.

A page holds heads × 6 × slots × (dim / 4) words, in which the six are the three parts of the key
and of the value. Then come heads × slots words, each with two tops. So every read is of whole,
aligned cache lines.
"""

import torch
import triton
import triton.language as tl

# A code is at most 2^-111, so its products would underflow. The other operand is multiplied by
# 2^56 first. A vector whose largest number is 2^72 or more is then read as infinite.
LIFT_EXPONENT = tl.constexpr(56)
LIFT = tl.constexpr(2.0**56)
TOP_CODE_EXPONENT = tl.constexpr(15)
UNPACKED_AT_ONCE = 32


def words_per_token(dim: int) -> int:
    """Return the 16-bit words that one token takes in one KV head."""
    return 2 * dim * 3 // 4 + 1


@triton.jit
def in_place(words: tl.tensor) -> tl.tensor:
    """Return the codes of one of the first three quarters, two with each instruction."""
    return tl.inline_asm_elementwise(
        "and.b32 $0, $1, 0x87FF87FF;", "=r,r", [words], tl.bfloat16, True, 2
    )


@triton.jit
def gathered(first: tl.tensor, second: tl.tensor, third: tl.tensor) -> tl.tensor:
    """Return the codes of the fourth quarter, which lie in the others' unused exponent bits."""
    return tl.inline_asm_elementwise(
        """{ .reg .b32 moved, code;
        shr.u32 moved, $1, 11; and.b32 code, moved, 0x000F000F;
        shr.u32 moved, $2, 7;  lop3.b32 code, moved, 0x00F000F0, code, 0xEA;
        shr.u32 moved, $3, 3;  lop3.b32 code, moved, 0x07000700, code, 0xEA;
        shl.b32 moved, $3, 1;  lop3.b32 $0, moved, 0x80008000, code, 0xEA; }""",
        "=r,r,r,r", [first, second, third], tl.bfloat16, True, 2,
    )  # fmt: skip


@triton.jit
def words_at(head: tl.tensor, slots: tl.tensor, DIM: tl.constexpr, PAGE: tl.constexpr) -> tl.tensor:
    """Return where in a page these slots' keys start. Their values start three parts later."""
    return (head * 6 * PAGE + slots) * (DIM // 4)


@triton.jit
def tops_at(head: tl.tensor, heads: tl.tensor, DIM: tl.constexpr, PAGE: tl.constexpr) -> tl.tensor:
    """Return where in a page this head's tops start."""
    return words_at(heads, 0, DIM, PAGE) + head * PAGE


@triton.jit
def load_codes(words: tl.tensor, DIM: tl.constexpr, PART: tl.constexpr) -> tuple[tl.tensor, ...]:
    """Return the four quarters, each tokens × DIM / 4, of the vectors that start at `words`."""
    words = words[:, None] + tl.arange(0, DIM // 4)[None, :]
    first, second, third = tl.load(words), tl.load(words + PART), tl.load(words + 2 * PART)
    return in_place(first), in_place(second), in_place(third), gathered(first, second, third)


@triton.jit
def load_factors(tops: tl.tensor, slots: tl.tensor, real: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Return, for these tokens' keys and values, what turns a code times LIFT into its number."""
    # Two tokens' tops are read together, since an asynchronous copy takes at least four bytes.
    # With a column for each factor, threads share this work. Otherwise each would do all of it.
    pairs = tops.to(tl.pointer_type(tl.int32)) + slots // 2
    side = tl.arange(0, 2)[None, :]
    top = tl.load(pairs[:, None] + 0 * side) >> (slots[:, None] % 2 * 16 + side * 8) & 0xFF
    exponents = tl.minimum(top - TOP_CODE_EXPONENT - LIFT_EXPONENT + 127, 255)
    # No code is a NaN, but the factor of a slot that was never written could be infinite.
    exponents = tl.where(real[:, None], exponents, 0)
    key_factors, value_factors = tl.split((exponents << 23).to(tl.float32, bitcast=True))
    return key_factors, value_factors


@triton.jit
def _encode(bits: tl.tensor, top: tl.tensor) -> tl.tensor:
    """Return the codes of bfloat16 numbers. Those too small for an exponent become subnormals."""
    exponent, fraction = bits >> 7 & 0xFF, bits & 0x7F
    significand = tl.where(exponent > 0, fraction | 0x80, fraction)
    code_exponent = tl.maximum(exponent, 1) - top + TOP_CODE_EXPONENT
    dropped = tl.minimum(tl.maximum(1 - code_exponent, 0), 9)
    # Round to the nearest, and a tie to the even one, so that the errors have no bias.
    rounded = (2 * significand + (1 << dropped) - 1 + (significand >> dropped & 1)) >> (dropped + 1)
    magnitude = tl.where(dropped > 0, rounded, ((code_exponent - 1) << 7) + significand)
    return bits & 0x8000 | magnitude


@triton.jit
def _write_vector(
    numbers: tl.tensor, words: tl.tensor, DIM: tl.constexpr, PART: tl.constexpr
) -> tl.tensor:
    """Pack one key or value, and return its top."""
    columns = tl.arange(0, DIM // 4)
    numbers = numbers.to(tl.pointer_type(tl.int16))
    exponents = tl.load(numbers + tl.arange(0, DIM)).to(tl.int32) >> 7 & 0xFF
    top = tl.maximum(tl.max(exponents), TOP_CODE_EXPONENT)
    fourth = _encode(tl.load(numbers + DIM * 3 // 4 + columns).to(tl.int32), top)
    spare = (fourth & 0xF) << 11, (fourth & 0xF0) << 7, (fourth & 0x700) << 3 | fourth >> 1 & 0x4000
    for quarter in tl.static_range(3):
        codes = _encode(tl.load(numbers + quarter * DIM // 4 + columns).to(tl.int32), top)
        tl.store(words + quarter * PART + columns, (codes | spare[quarter]).to(tl.int16))
    return top


@triton.jit
def write_tokens(
    keys: tl.tensor, values: tl.tensor, cache: tl.tensor, slot_mapping: tl.tensor,
    key_stride: tl.tensor, key_head_stride: tl.tensor, value_stride: tl.tensor,
    value_head_stride: tl.tensor, page_stride: tl.tensor, DIM: tl.constexpr, PAGE: tl.constexpr,
) -> None:  # fmt: skip
    PART: tl.constexpr = PAGE * DIM // 4
    token, head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    slot = tl.load(slot_mapping + token).to(tl.int64)
    if slot >= 0:  # a CUDA graph's padding has no slot
        page, in_page = cache + slot // PAGE * page_stride, slot % PAGE
        words = page + words_at(head, in_page, DIM, PAGE)
        key = keys + token * key_stride + head * key_head_stride
        value = values + token * value_stride + head * value_head_stride
        key_top = _write_vector(key, words, DIM, PART)
        value_top = _write_vector(value, words + 3 * PART, DIM, PART)
        tops = page + tops_at(head, tl.num_programs(1), DIM, PAGE)
        tl.store(tops + in_page, (key_top | value_top << 8).to(tl.int16))


def write(
    keys: torch.Tensor, values: torch.Tensor, cache: torch.Tensor, slot_mapping: torch.Tensor
) -> None:
    """Pack tokens × KV heads × dim into `cache`, whose shape is pages × heads × slots × words."""
    _, kv_heads, dim = keys.shape
    write_tokens[min(len(keys), len(slot_mapping)), kv_heads](
        keys, values, cache, slot_mapping, *keys.stride()[:2], *values.stride()[:2],
        cache.stride(0), DIM=dim, PAGE=cache.shape[2], num_warps=1,
    )  # fmt: skip


@triton.jit
def _unpack_vectors(
    words: tl.tensor, factors: tl.tensor, new: tl.tensor, result: tl.tensor,
    is_cached: tl.tensor, is_new: tl.tensor, DIM: tl.constexpr, PART: tl.constexpr,
) -> None:  # fmt: skip
    codes = load_codes(words, DIM, PART)
    for quarter in tl.static_range(4):
        columns = (quarter * DIM // 4 + tl.arange(0, DIM // 4))[None, :]
        cached = (codes[quarter].to(tl.float32) * LIFT * factors[:, None]).to(tl.bfloat16)
        fresh = tl.load(new[:, None] + columns, is_new[:, None], 0.0)
        tl.store(result[:, None] + columns, tl.where(is_cached[:, None], cached, fresh))


# A step's prompts are slices of its batch, and each alignment of theirs would compile a kernel.
@triton.jit(
    do_not_specialize=["table_stride", "scratch_table_stride"],
    do_not_specialize_on_alignment=["page_table", "starts", "lengths"],
)
def unpack_contexts(
    cache: tl.tensor, page_table: tl.tensor, starts: tl.tensor, lengths: tl.tensor,
    keys: tl.tensor, values: tl.tensor, scratch: tl.tensor, scratch_table: tl.tensor,
    page_stride: tl.tensor, table_stride: tl.tensor,
    key_stride: tl.tensor, key_head_stride: tl.tensor, value_stride: tl.tensor,
    value_head_stride: tl.tensor, scratch_table_stride: tl.tensor,
    DIM: tl.constexpr, PAGE: tl.constexpr, SCRATCH_PAGE: tl.constexpr, TOKENS: tl.constexpr,
) -> None:  # fmt: skip
    """Copy whole contexts into `scratch`, which is pages × slots × KV heads × (key, value).

    A step's new tokens come from `keys` and `values`. So a prompt that is read in one step does
    not depend on the cache, and the self-test can judge the cache by it.
    """
    PART: tl.constexpr = PAGE * DIM // 4
    first, head, sequence = tl.program_id(0) * TOKENS, tl.program_id(1), tl.program_id(2)
    length = tl.load(lengths + sequence)
    # The rest of the last page gets zeros: FlashAttention reads it, and a NaN there would spread.
    if first // SCRATCH_PAGE * SCRATCH_PAGE < length:
        places, end = first + tl.arange(0, TOKENS), tl.load(starts + sequence + 1)
        cached = length - (end - tl.load(starts + sequence))
        is_cached, is_new = places < cached, (places >= cached) & (places < length)
        read, token = tl.minimum(places, length - 1), (end - length + places).to(tl.int64)
        pages = tl.load(page_table + sequence * table_stride + read // PAGE).to(tl.int64)
        pages = cache + pages * page_stride
        words = pages + words_at(head, read % PAGE, DIM, PAGE)
        tops = pages + tops_at(head, tl.num_programs(1), DIM, PAGE)
        key_factors, value_factors = load_factors(tops, read % PAGE, is_cached)

        page = tl.load(scratch_table + sequence * scratch_table_stride + first // SCRATCH_PAGE)
        slots = page.to(tl.int64) * SCRATCH_PAGE + places % SCRATCH_PAGE
        result = scratch + (slots * tl.num_programs(1) + head) * (2 * DIM)
        new_keys = keys + token * key_stride + head * key_head_stride
        new_values = values + token * value_stride + head * value_head_stride
        _unpack_vectors(words, key_factors, new_keys, result, is_cached, is_new, DIM, PART)
        words, result = words + 3 * PART, result + DIM
        _unpack_vectors(words, value_factors, new_values, result, is_cached, is_new, DIM, PART)


def unpack(
    cache: torch.Tensor, batch: tuple[torch.Tensor, ...], keys: torch.Tensor, values: torch.Tensor,
    scratch: torch.Tensor, scratch_table: torch.Tensor,
) -> None:  # fmt: skip
    """Unpack each sequence of a `Batch` into the pages of `scratch` that the table gives it."""
    (starts, lengths, page_table), (_, kv_heads, dim) = batch, keys.shape
    (sequences, most_pages), scratch_page = scratch_table.shape, scratch.shape[1]
    unpack_contexts[most_pages * scratch_page // UNPACKED_AT_ONCE, kv_heads, sequences](
        cache, page_table, starts, lengths, keys, values, scratch, scratch_table,
        cache.stride(0), page_table.stride(0), *keys.stride()[:2], *values.stride()[:2],
        scratch_table.stride(0), DIM=dim, PAGE=cache.shape[2], SCRATCH_PAGE=scratch_page,
        TOKENS=UNPACKED_AT_ONCE,
    )  # fmt: skip
