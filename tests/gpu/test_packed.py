import contextlib
import os

import pytest
import torch
from safetensors.torch import load_file
from triton.runtime.errors import OutOfResources

from opencompass_fastvllm.engine.packed import kernels
from opencompass_fastvllm.engine.packed.format import pack
from opencompass_fastvllm.engine.packed.product import checked_product
from opencompass_fastvllm.engine.packed.tiles import CANDIDATES
from tests.gpu.device import DEVICE, needs_gpu, needs_triton
from tests.support.matrices import awkward_matrix, same_bits

pytestmark = needs_triton
REAL_WEIGHTS = "FASTVLLM_TEST_WEIGHTS"  # a safetensors file of bfloat16 matrices


def assert_as_exact_as_cublas(result, source, plain, bias):
    """One rounding to bfloat16, and float32's error in a sum of these terms."""
    exact = source.double() @ plain.double().T + (0 if bias is None else bias.double())
    sizes = source.double().abs() @ plain.double().abs().T
    assert ((result - exact).abs() <= exact.abs() * 2**-8 + sizes * 2**-18).all()


def check_products(plain):
    torch.manual_seed(0)
    matrix, bias = pack(plain), torch.randn(len(plain), device=DEVICE).bfloat16()
    assert same_bits(kernels.unpack(matrix, slice(0, len(plain))), plain)
    for tokens, tiles in CANDIDATES.items():
        for tile in tiles:
            for count, splits, added in ((tokens, 1, None), (tokens - 7, 3, bias)):
                source = torch.randn(count, plain.shape[1], device=DEVICE).bfloat16()
                with contextlib.suppress(OutOfResources):  # some tiles are too large for Ada
                    result = kernels.multiply(source, matrix, added, tile._replace(splits=splits))
                    assert_as_exact_as_cublas(result, source, plain, added)


@pytest.mark.parametrize("tile", [(64, 64, 3, 4, 3), (128, 16, 4, 8, 3), (256, 32, 3, 8, 1)])
def test_a_matrix_may_end_inside_a_tile(tile):
    torch.manual_seed(0)
    plain, bias = awkward_matrix(210, 1024, DEVICE), torch.randn(210, device=DEVICE).bfloat16()
    matrix, source = pack(plain), torch.randn(9, 1024, device=DEVICE).bfloat16()
    assert same_bits(kernels.unpack(matrix, slice(190, 210)), plain[190:])
    result = kernels.multiply(source, matrix, bias, kernels.Tile(*tile))
    assert_as_exact_as_cublas(result, source, plain, bias)


@needs_gpu
def test_awkward_weights_keep_their_bits_and_their_products():
    check_products(awkward_matrix(1008, 2048, DEVICE))


@needs_gpu
@pytest.mark.skipif(REAL_WEIGHTS not in os.environ, reason=f"needs {REAL_WEIGHTS}")
def test_so_do_real_ones():
    for plain in load_file(os.environ[REAL_WEIGHTS], device="cuda").values():
        check_products(plain)


@needs_gpu
def test_infinities_and_nans_keep_their_bits():
    plain = awkward_matrix(512, 128, DEVICE)
    plain[7, :3] = torch.tensor([torch.inf, -torch.inf, torch.nan])
    assert same_bits(kernels.unpack(pack(plain), slice(0, 512)), plain)


@needs_gpu
@pytest.mark.parametrize("tokens", [1, 100, 300])
def test_a_large_layer_at_every_size(tokens):
    plain = awkward_matrix(14_336, 5120, DEVICE)
    product, source = checked_product(plain), torch.randn(tokens, 5120, device=DEVICE).bfloat16()
    assert len(kernels.row_slices(product.matrix)) == 2
    for bias in (None, torch.randn(len(plain), device=DEVICE).bfloat16()):
        assert_as_exact_as_cublas(product(source, bias), source, plain, bias)
