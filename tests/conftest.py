import logging
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from opencompass_fastvllm.replicas.imports import without_collecting

pytest_plugins = ["tests.support.fixtures", "tests.support.machines"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")

os.environ.update(VLLM_NO_USAGE_STATS="1", VLLM_HOST_IP="127.0.0.1", GLOO_SOCKET_IFNAME="lo")
STARTUP = str(Path(__file__).parent / "support/startup")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), STARTUP]))
if not Path("/dev/nvidiactl").exists():
    os.environ.setdefault("VLLM_CPU_KVCACHE_SPACE", "1")
    # Test processes run side by side, and their engines would pin themselves to one core.
    os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", "nobind")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("TORCHDYNAMO_DISABLE", "1")
    os.environ.setdefault("VLLM_ENABLE_V1_MULTIPROCESSING", "0")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with without_collecting():
        return (yield)


@pytest.fixture(scope="session")
def model_path():
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "*.safetensors", "merges.txt"]
    return snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=patterns)


@pytest.fixture(scope="session")
def vision_path():
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "model.safetensors", "merges.txt"]
    return snapshot_download("HuggingFaceTB/SmolVLM-256M-Instruct", allow_patterns=patterns)


@pytest.fixture
def public_data(monkeypatch):
    folder = os.environ.get("FASTVLLM_TEST_DATA")
    if not folder:
        pytest.skip("FASTVLLM_TEST_DATA is not set; docs/architecture.md says what it holds")
    monkeypatch.setenv("COMPASS_DATA_CACHE", folder)
    return Path(folder)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    """OpenCompass leaves tmp/ and .cache/ wherever it is run."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="session")
def configs_saved_unformatted():
    """Laying out the configs that OpenCompass saves took over half of the tests' time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("yapf.yapflib.yapf_api.FormatCode", lambda text, **_: (text, False))
        yield


@pytest.fixture
def logged():
    """This package's messages, in order."""
    messages = []
    handler = logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    logger = logging.getLogger("opencompass_fastvllm")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    yield messages
    logger.removeHandler(handler)
