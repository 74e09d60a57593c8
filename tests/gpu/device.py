"""These tests run on a GPU. tests/engine/test_kernels.py runs some in Triton's interpreter."""

import os

import pytest
import torch

from opencompass_fastvllm.replicas.installed import takes_extensions
from tests.gpu import interpreter

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
needs_gpu = pytest.mark.skipif(not ON_GPU, reason="needs a GPU")
needs_fast_path = pytest.mark.skipif(
    not (ON_GPU and takes_extensions()), reason="needs a GPU and vLLM 0.35 or later"
)
needs_triton = pytest.mark.skipif(
    not (ON_GPU or os.environ.get("TRITON_INTERPRET")), reason="needs a GPU or TRITON_INTERPRET=1"
)
if os.environ.get("TRITON_INTERPRET"):
    interpreter.install()


def on_two_ranks():
    if torch.cuda.device_count() > 1:
        return dict(tensor_parallel_size=2)
    return pytest.importorskip("shared_gpu_worker").SETTINGS
