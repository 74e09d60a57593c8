"""What can be shown of our GPU kernels without a GPU."""

import os
import re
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

from opencompass_fastvllm.engine.attention import packed_kv, prompts, tilings
from opencompass_fastvllm.engine.attention.kernel import Batch, SplitAttention
from opencompass_fastvllm.engine.drafts.kernel import Drafter
from opencompass_fastvllm.engine.packed import kernels
from opencompass_fastvllm.engine.packed.format import COLUMN_MULTIPLE, Unpackable, pack
from opencompass_fastvllm.engine.packed.tiles import CANDIDATES
from tests.support.matrices import awkward_matrix, same_bits, unpacked_by_the_book

SHARED_MEMORY = 99 * 1024  # a block's on sm_86 and sm_89; sm_80 has more
ROOT = Path(__file__).parents[2]
CPU = torch.device("cpu")


def test_the_kernels_are_right_in_tritons_interpreter():
    files = [
        "tests/gpu/test_drafter.py",
        "tests/gpu/test_attention.py",
        "tests/gpu/test_packed.py",
        "tests/gpu/test_packed_kv.py",
    ]
    env = os.environ | {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": "", "PYTEST_ADDOPTS": ""}
    command = [sys.executable, "-m", "pytest", "--noconftest", "-q", *files]
    result = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert "16 passed" in result.stdout, result.stdout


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
    return SimpleNamespace(architecture=request.param, kernels=made)


def test_attention_and_the_drafter_compile_for_ampere_and_ada(compiled):
    query, one = torch.zeros(18, 20, 128, dtype=torch.bfloat16), torch.ones(())
    batch = Batch(*(torch.zeros(shape, dtype=torch.int32) for shape in (3, 2, (2, 2048))))
    cases = [(torch.bfloat16, tiling) for tiling in tilings.CANDIDATES]
    if compiled.architecture == 89:  # Ampere has no FP8
        cases.append((torch.float8_e4m3fn, tilings.CANDIDATES[0]))
    programs_that_fit = set()
    for kind, tiling in cases:
        attention = SplitAttention(20, 4, 128, 9, 128, 92, CPU, tiling)
        attention(query, torch.zeros(4, 4, 16, 256, dtype=kind), batch, query, 0.1, one, one)
        needed = tiling.programs_an_sm * (compiled.kernels[-2].metadata.shared + 1024)
        if kind == torch.bfloat16 and needed <= SHARED_MEMORY + 1024:
            programs_that_fit.add(tiling.programs_an_sm)
    Drafter(2, 8, CPU, 1024).draft(batch.page_table, batch.lengths, batch.lengths)
    assert all(
        built.asm["cubin"] and built.metadata.shared <= SHARED_MEMORY for built in compiled.kernels
    )
    assert programs_that_fit == {1, 2}


def test_a_packed_kv_cache_is_written_read_and_unpacked_on_ampere_and_ada(compiled):
    query, keys, values = torch.zeros(18, 28, 128, dtype=torch.bfloat16).split([20, 4, 4], 1)
    cache, one = torch.zeros(4, 4, 16, 193, dtype=torch.int16), torch.ones(())
    batch = Batch(*(torch.zeros(shape, dtype=torch.int32) for shape in (3, 2, (2, 2048))))
    packed_kv.write(keys, values, cache, torch.arange(18))
    scratch = prompts.scratch_for(256, 4, 128, CPU)
    packed_kv.unpack(cache, batch, keys, values, scratch, batch.page_table)
    assert all(built.metadata.shared <= SHARED_MEMORY for built in compiled.kernels)
    # Each takes seconds to compile, and the others differ only in their sizes.
    for tiling in tilings.PACKED_CANDIDATES[-2 if compiled.architecture == 89 else -1 :]:
        attention = SplitAttention(20, 4, 128, 9, 128, 92, CPU, tiling)
        attention(query, cache, batch, query, 0.1, one, one)
        needed = tiling.programs_an_sm * (compiled.kernels[-2].metadata.shared + 1024)
        assert needed <= SHARED_MEMORY + 1024
    assert all(built.asm["cubin"] for built in compiled.kernels)


def test_every_size_of_packed_product_has_several_tiles_for_ampere_and_ada(compiled):
    matrix = pack(awkward_matrix(512, 512))
    kernels.unpack(matrix, slice(0, 512))
    assert compiled.kernels[0].asm["cubin"]
    for tokens, tiles in CANDIDATES.items():
        fitting = 0
        for tile in tiles:
            if fitting < (3 if tokens == 128 else 2):  # each takes a second to compile
                kernels.multiply(torch.zeros(tokens, 512, dtype=torch.bfloat16), matrix, None, tile)
                fitting += compiled.kernels[-1].metadata.shared <= SHARED_MEMORY
        assert fitting == (3 if tokens == 128 else 2)


@pytest.mark.parametrize("tile", [CANDIDATES[16][0], CANDIDATES[128][1]])
def test_the_packed_product_fetches_its_words_ahead(compiled, tile):
    source = torch.zeros(16, 512, dtype=torch.bfloat16)
    kernels.multiply(source, pack(awkward_matrix(512, 512)), None, tile)
    assembly = compiled.kernels[0].asm
    assert not re.search(r"tt\.load .*ptr<i16>", assembly["ttgir"])
    assert re.search(r"async_copy_global_to_local .*ptr<i16>", assembly["ttgir"])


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


@pytest.mark.parametrize("rows", [511, 512, 513, 700])
@pytest.mark.parametrize("rows_at_once", [1, 200, 1000])
def test_a_matrix_packs_in_parts_whatever_its_last_block_holds(monkeypatch, rows, rows_at_once):
    monkeypatch.setattr(
        "opencompass_fastvllm.engine.packed.format.WEIGHTS_AT_ONCE", rows_at_once * 256
    )
    plain = awkward_matrix(rows, 256)
    assert same_bits(unpacked_by_the_book(pack(plain)), plain)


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
