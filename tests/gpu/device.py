"""These tests run on a GPU. tests/engine/test_kernels.py runs some in Triton's interpreter."""

import os

import pytest
import torch

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
needs_gpu = pytest.mark.skipif(not ON_GPU, reason="needs a GPU")
needs_triton = pytest.mark.skipif(
    not (ON_GPU or os.environ.get("TRITON_INTERPRET")), reason="needs a GPU or TRITON_INTERPRET=1"
)
