"""What can be shown of our GPU kernels without a GPU."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import triton
from hypothesis import given, settings
from hypothesis import strategies as st
from triton.backends.compiler import GPUTarget

from opencompass_fastvllm.engine.attention.kernel import Batch, SplitAttention
from opencompass_fastvllm.engine.drafts.kernel import Drafter
from opencompass_fastvllm.engine.packed import kernels
from opencompass_fastvllm.engine.packed.format import COLUMN_MULTIPLE, Unpackable, pack
from opencompass_fastvllm.engine.packed.tiles import CANDIDATES
from tests.support.matrices import awkward_matrix, same_bits, unpacked_by_the_book

SHARED_MEMORY = 99 * 1024  # a block's on sm_86 and sm_89; sm_80 has more
ROOT = Path(__file__).parents[2]
CPU = torch.device("cpu")


def test_the_drafter_and_the_attention_are_right_in_tritons_interpreter():
    files = ["tests/gpu/test_drafter.py", "tests/gpu/test_attention.py"]
    env = os.environ | {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": "", "PYTEST_ADDOPTS": ""}
    command = [sys.executable, "-m", "pytest", "--noconftest", "-q", *files]
    result = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert "5 passed" in result.stdout, result.stdout


@pytest.fixture(params=[80, 89])
def compiled(request, monkeypatch):
    """A launch only compiles its kernel, for this architecture, and adds it to the list."""
    card = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", request.param, 32),
        get_current_device=lambda: request.param,
        get_current_stream=lambda _: 0,
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", card)
    run, made = triton.JITFunction.run, []

    def compile_only(kernel, *args, **options):
        made.append(run(kernel, *args, **options | {"warmup": True}))

    monkeypatch.setattr(triton.JITFunction, "run", compile_only)
    yield request.param
    assert made and all(kernel.asm["cubin"] for kernel in made)
    assert max(kernel.metadata.shared for kernel in made) <= SHARED_MEMORY


def test_attention_and_the_drafter_compile_for_ampere_and_ada(compiled):
    query, one = torch.zeros(18, 20, 128, dtype=torch.bfloat16), torch.ones(())
    batch = Batch(*(torch.zeros(shape, dtype=torch.int32) for shape in (3, 2, (2, 2048))))
    for kind in [torch.bfloat16] + [torch.float8_e4m3fn] * (compiled == 89):  # Ampere has no FP8
        cache = torch.zeros(4, 4, 16, 256, dtype=kind)
        SplitAttention(20, 4, 128, 9, 128, 92, CPU)(query, cache, batch, query, 0.1, one, one)
    Drafter(2, 8, CPU, 1024).draft(batch.page_table, batch.lengths, batch.lengths)


def test_packed_products_compile_for_ampere_and_ada(compiled):
    matrix = pack(awkward_matrix(512, 256))
    for tokens, tiles in CANDIDATES.items():
        tile = min(tiles, key=lambda tile: (tile.inputs, tile.stages))
        kernels.multiply(torch.zeros(tokens, 256, dtype=torch.bfloat16), matrix, None, tile)
    kernels.unpack(matrix, slice(0, 512))


def test_every_width_that_packs_has_a_tile_at_every_size():
    for tiles in CANDIDATES.values():
        assert any(COLUMN_MULTIPLE % (4 * tile.inputs) == 0 for tile in tiles)


@settings(deadline=None, derandomize=True, max_examples=30)
@given(st.lists(st.integers(-(2**15), 2**15 - 1), min_size=1, max_size=32), st.integers(0, 511))
def test_packing_keeps_any_bits(bits, row):
    plain = awkward_matrix(2048, 128)
    plain[row, : len(bits)] = torch.tensor(bits, dtype=torch.int16).view(torch.bfloat16)
    matrix = pack(plain)
    assert matrix.words.nbytes == plain.nbytes * 3 // 4
    assert same_bits(unpacked_by_the_book(matrix), plain)


@pytest.mark.parametrize(
    ("plain", "reason"),
    [
        (torch.ones(8, 128, dtype=torch.float16), "not bfloat16"),
        (torch.ones(8, 100, dtype=torch.bfloat16), "shape"),
        (torch.eye(128, dtype=torch.bfloat16), "too many of its weights are zero"),
    ],
)
def test_a_matrix_that_does_not_pack_well_says_why(plain, reason):
    with pytest.raises(Unpackable, match=reason):
        pack(plain)
