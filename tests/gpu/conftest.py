import os
from pathlib import Path

import pytest

MODELS = "FASTVLLM_TEST_MODELS"


@pytest.fixture
def models(tmp_path, monkeypatch):
    """The folder of real checkpoints, and compile caches that no test beside this one writes."""
    if MODELS not in os.environ:
        pytest.skip(f"{MODELS} is not set; docs/architecture.md says what it holds")
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    return Path(os.environ[MODELS])
