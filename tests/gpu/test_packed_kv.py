"""The KV cache of 12 bits a number: its error bound, and attention over it."""

from itertools import accumulate, pairwise

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from opencompass_fastvllm.engine import internals
from opencompass_fastvllm.engine.attention import packed_kv, prompts
from opencompass_fastvllm.engine.attention.kernel import Batch, SplitAttention
from opencompass_fastvllm.engine.attention.layer import AttentionShape, LayerAttention
from opencompass_fastvllm.engine.attention.tilings import PACKED_CANDIDATES
from tests.gpu.device import DEVICE, ON_GPU, needs_triton
from tests.gpu.reference import in_float32, ints

pytestmark = needs_triton
PAGE, MOST_NEW = 16, 9
LARGEST_EXPONENT = 127 + 71


def dirty_cache(pages, kv_heads, dim, page=PAGE):
    """Every unwritten slot has the largest codes, and infinite factors."""
    shape = pages, kv_heads, page, packed_kv.words_per_token(dim)
    return torch.full(shape, -1, dtype=torch.int16, device=DEVICE)


def round_trip(vectors):
    """Write tokens × 2 × dim as keys and values, and unpack them."""
    tokens, _, dim = vectors.shape
    keys, values = vectors.to(DEVICE).chunk(2, 1)
    cache = dirty_cache(pages := -(-tokens // PAGE), 1, dim)
    packed_kv.write(keys, values, cache, torch.arange(tokens, device=DEVICE))
    scratch = prompts.scratch_for(tokens, 1, dim, DEVICE).fill_(torch.nan)
    batch = Batch(ints([0, 0]), ints([tokens]), ints([[*range(pages)]]))
    packed_kv.unpack(cache, batch, keys, values, scratch, ints([[*range(len(scratch))]]))
    slots = scratch.view(-1, 2, dim).cpu()
    assert not slots[tokens:].any()
    return slots[:tokens]


def assert_within_the_bound(vectors):
    back, largest = round_trip(vectors), vectors.double().abs().amax(-1, keepdim=True)
    assert ((back.double() - vectors.double()).abs() <= largest * 2**-22).all()
    is_kept = (vectors.double().abs() >= largest * 2**-14) | (vectors == 0)
    assert torch.equal(back.view(torch.int16)[is_kept], vectors.view(torch.int16)[is_kept])
    return (back == vectors).float().mean()


@settings(deadline=None, derandomize=True, database=None, max_examples=200 if ON_GPU else 8)
@given(
    top=st.integers(0, LARGEST_EXPONENT) | st.sampled_from([0, 1, 14, 15, 16, LARGEST_EXPONENT]),
    spread=st.sampled_from([1, 15, 24, 255]),
    zeros=st.sampled_from([0, 0.3, 1]),
    dim=st.sampled_from([64, 128]),
    seed=st.integers(0, 1000),
)
def test_any_vector_comes_back_within_the_bound(top, spread, zeros, dim, seed):
    torch.manual_seed(seed)
    shape = (300 if ON_GPU else 3), 2, dim
    exponents = (top - torch.randint(spread, shape)).clamp(min=0)  # 0 gives subnormals
    magnitudes = (exponents << 7 | torch.randint(128, shape)) * (torch.rand(shape) >= zeros)
    assert_within_the_bound(
        (magnitudes | torch.randint(2, shape) << 15).short().view(torch.bfloat16)
    )


def test_keys_with_outliers_1000_times_the_rest_keep_nearly_every_bit():
    torch.manual_seed(0)
    vectors = torch.randn(20, 2, 128)
    vectors[:, 0, [7, 71]] = 1000
    assert assert_within_the_bound(vectors.bfloat16()) > 0.98


def test_small_numbers_are_rounded_to_the_nearest_and_ties_to_even():
    vectors = torch.zeros(1, 2, 128)
    vectors[..., 0], unit = 1, 2**-21
    vectors[..., 1:8] = torch.tensor([0.25, 0.5, 0.75, 1.5, 2.5, -2.75, 127.5]) * unit
    assert (round_trip(vectors.bfloat16())[0, 0, 1:8] / unit).tolist() == [0, 0, 1, 2, 2, -3, 128]


@pytest.mark.parametrize("broken", [torch.nan, torch.inf, 2.0**72])
def test_a_number_that_is_not_finite_does_not_become_finite(broken):
    vectors = torch.ones(2, 2, 64, dtype=torch.bfloat16)
    vectors[0, 0, 5] = broken
    back = round_trip(vectors)
    assert not back[0, 0, 5].isfinite() and (back[1] == 1).all() and (back[0, 1] == 1).all()


def flash_attention_in_torch(q, k, v, out, cu_seqlens_q, seqused_k, block_table, **_):
    for (start, end), length, pages in zip(
        pairwise(cu_seqlens_q), seqused_k, block_table, strict=True
    ):
        context = (part[pages].flatten(0, 1)[:length] for part in (k, v))
        out[start:end] = in_float32(q[start:end], *context)


# New tokens and lengths. A step's prompts follow its decoding sequences, but need not.
DECODING = [(9, 70), (1, 10), (3, 3), (0, 0)]
MIXED = [(2, 20), (10, 10), (1, 5), (12, 60)]
CASES = [(5, 1, 64, PAGE, DECODING), (2, 1, 128, 48, MIXED)]
if ON_GPU:
    many = [(1 + row % 9, 9 + row * 977 % 3000) for row in range(200)]
    long = [(9, 30_000), (1, 700), (500, 500), (2000, 20_000), (10, 25_000)]
    CASES += [(10, 2, 64, 48, [(9, 700), (1, 300), (9, 259), (0, 0)])]
    CASES += [(20, 4, 128, PAGE, many), (40, 8, 128, PAGE, long), (9, 3, 64, 32, MIXED)]


@pytest.mark.parametrize("tiling", PACKED_CANDIDATES if ON_GPU else PACKED_CANDIDATES[:1], ids=str)
@pytest.mark.parametrize(("heads", "kv_heads", "dim", "page", "sequences"), CASES)
def test_attention_gives_what_float32_gives(
    monkeypatch, heads, kv_heads, dim, page, sequences, tiling
):
    if not ON_GPU:
        monkeypatch.setitem(vars(internals), "flash_attn_varlen_func", flash_attention_in_torch)
        monkeypatch.setitem(vars(internals), "get_flash_attn_version", lambda head_size: 2)
    torch.manual_seed(0)
    new, lengths = zip(*sequences, strict=True)
    starts, needed = [0, *accumulate(new)], [-(-length // page) for length in lengths]
    pages = (torch.randperm(sum(needed), device=DEVICE) + 1).split(needed)
    cache = dirty_cache(sum(needed) + 1, kv_heads, dim, page)
    fused = torch.randn(starts[-1] + 2, heads + 2 * kv_heads, dim, device=DEVICE).bfloat16()
    query, keys, values = fused.split([heads, kv_heads, kv_heads], 1)
    query[..., 7] /= 1000  # as in Qwen2, where a key's outlier meets a small query
    keys[..., 7] *= 1000
    expected, new_slots = [], []
    for rows, own, length in zip(map(slice, starts, starts[1:]), pages, lengths, strict=True):
        places, cached = torch.arange(length, device=DEVICE), length - len(query[rows])
        slots = own[places // page] * page + places % page
        old_keys, old_values = torch.randn(2, cached, kv_heads, dim, device=DEVICE).bfloat16()
        old_keys[..., 7] *= 1000
        old_values *= 2.0 ** torch.randint(-3, 4, (cached, 1, 1), device=DEVICE)
        packed_kv.write(old_keys, old_values, cache, slots[:cached])
        new_slots.append(slots[cached:])
        context = torch.cat([old_keys, keys[rows]]), torch.cat([old_values, values[rows]])
        expected.append(in_float32(query[rows], *context))
    packed_kv.write(keys, values, cache, torch.cat([*new_slots, ints([-1, -1])]))
    assert (cache[0] == -1).all()

    table = torch.nn.utils.rnn.pad_sequence(pages, batch_first=True).int()
    batch, longest = Batch(ints(starts), ints(lengths), table), max(lengths) + MOST_NEW
    layer = AttentionShape(heads, kv_heads, dim, MOST_NEW, 256, torch.bfloat16, torch.int16)
    kernel = SplitAttention(*layer[:5], 132 if ON_GPU else 4, DEVICE, tiling)
    planned = prompts.plan(batch, new, [length + 8 for length in lengths], MOST_NEW, longest)
    output = torch.zeros_like(query)
    attention = LayerAttention(layer, kernel, longest, DEVICE)
    attention(query, keys, values, cache, batch, planned, output, dim**-0.5)
    expected = torch.cat(expected)
    assert ((output[:-2] - expected).norm(dim=2) / expected.norm(dim=2)).max() < 0.01
    assert not output[-2:].any()
