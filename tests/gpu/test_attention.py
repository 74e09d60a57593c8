from itertools import accumulate

import pytest
import torch

from opencompass_fastvllm.engine.attention.kernel import Batch, SplitAttention
from opencompass_fastvllm.engine.attention.tilings import CANDIDATES
from tests.gpu.device import DEVICE, ON_GPU, needs_triton
from tests.gpu.reference import in_float32, ints

pytestmark = needs_triton
DTYPE = torch.bfloat16 if ON_GPU else torch.float16  # the interpreter cannot multiply bfloat16
PAGE, KEY_SCALE, VALUE_SCALE = 16, 0.7, 1.3
# New tokens and lengths. The last is a CUDA graph's padding, and 259 leaves a part with 3 keys.
SMALL = [(9, 700), (1, 300), (3, 3), (9, 259), (0, 0)]
LARGE = [(1 + row % 9, 9 + row * 977 % 3000) for row in range(200)] + [(9, 30_000)]
CASES = [(10, 2, 64, SMALL), (8, 1, 128, SMALL[:2])]
if ON_GPU:
    CASES += [(40, 8, 128, SMALL), (20, 4, 128, LARGE), (28, 4, 128, LARGE[-3:])]


@pytest.mark.parametrize("tiling", CANDIDATES if ON_GPU else CANDIDATES[:1], ids=str)
@pytest.mark.parametrize("cache_type", [DTYPE, torch.float8_e4m3fn])
@pytest.mark.parametrize(("heads", "kv_heads", "dim", "sequences"), CASES)
def test_it_gives_what_float32_gives(heads, kv_heads, dim, sequences, cache_type, tiling):
    torch.manual_seed(0)
    starts = [0, *accumulate(new for new, _ in sequences)]
    needed = [-(-length // PAGE) for _, length in sequences]
    pages = (torch.randperm(sum(needed), device=DEVICE) + 1).split(needed)
    cache = torch.full((sum(needed) + 1, PAGE, kv_heads, 2 * dim), torch.nan, device=DEVICE)
    query = 2 * torch.randn(starts[-1] + 2, heads + 3, dim, device=DEVICE).to(DTYPE)
    query, expected = query[:, :heads], []  # as a slice of the fused projection
    for start, own, (new, length) in zip(starts, pages, sequences, strict=False):
        written = torch.randn(length, kv_heads, 2 * dim, device=DEVICE).to(cache_type).float()
        places = torch.arange(length, device=DEVICE)
        cache[own[places // PAGE], places % PAGE] = written
        keys, values = written.split(dim, -1)
        own_query = query[start : start + new]
        expected.append(in_float32(own_query, keys * KEY_SCALE, values * VALUE_SCALE))

    table = torch.nn.utils.rnn.pad_sequence(pages, batch_first=True).int()
    batch = Batch(ints(starts), ints([length for _, length in sequences]), table)
    attention = SplitAttention(heads, kv_heads, dim, 9, 256, 132 if ON_GPU else 8, DEVICE, tiling)
    output = torch.zeros(query.shape, dtype=DTYPE, device=DEVICE)
    scales = (torch.tensor(scale, device=DEVICE) for scale in (KEY_SCALE, VALUE_SCALE))
    attention(query, cache.to(cache_type).transpose(1, 2), batch, output, dim**-0.5, *scales)
    expected = torch.cat(expected)
    assert ((output[:-2] - expected).norm(dim=2) / expected.norm(dim=2)).max() < 0.008
    assert not output[-2:].any()
