"""When the self-test runs, and what follows. tests/real and tests/gpu run the test itself."""

import json
import os
import time
from pathlib import Path
from unittest import mock

import pytest

from opencompass_fastvllm.engine import driver, internals, self_test, tuning_cache
from opencompass_fastvllm.engine.worker import start_engine
from opencompass_fastvllm.errors import EngineError
from opencompass_fastvllm.replicas.protocol import SelfTest
from opencompass_fastvllm.settings.engine import EngineSpec

PASSED, FAILED = SelfTest("", 700, 900, 0.001, 3.0), SelfTest("it is off", 700, 900, 0.3, 3.0)


@pytest.fixture
def start(monkeypatch, tmp_path):
    """Gives what the worker sent, whether it loaded the weights, and whether it went on."""
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path / "cache"))

    def worker(result, name="a", layers=2, gpu="L20", **kwargs):
        Path(name).mkdir(exist_ok=True)
        Path(name, "config.json").write_text(json.dumps(dict(layers=layers, _name_or_path=name)))
        build, connection = mock.Mock(), mock.Mock()
        spec = EngineSpec(name, dict(pack_weights=True) | kwargs)
        build.side_effect = lambda spec: type("Engine", (), dict(spec=spec))
        monkeypatch.setattr(driver, "Engine", build)
        monkeypatch.setattr(self_test, "_compare", mock.Mock(side_effect=[result]))
        monkeypatch.setattr(internals.current_platform, "get_device_name", lambda: gpu)
        try:
            went_on = bool(start_engine(spec, connection))
        except EngineError as error:
            assert "self-test of pack_weights failed" in str(error)
            went_on = False
        sent = [
            (call.args[0].problem, call.args[0].remembered) for call in connection.send.mock_calls
        ]
        return sent, build.called, went_on

    return worker


def test_an_engine_without_our_kernels_has_none(start):
    assert start(FAILED, pack_weights=False) == ([], True, True)


def test_a_pass_holds_for_every_checkpoint_of_that_shape(start):
    assert start(PASSED) == ([("", False)], True, True)
    assert start(FAILED, name="b", max_model_len=99) == ([("", True)], True, True)


@pytest.mark.parametrize(
    "change", [dict(gpu="H20"), dict(layers=3), dict(tensor_parallel_size=2), dict(vllm="0.37.0")]
)
def test_another_gpu_shape_or_version_is_tested_afresh(start, monkeypatch, change):
    start(PASSED)
    if "vllm" in change:
        monkeypatch.setattr("vllm.__version__", change.pop("vllm"))
    assert start(FAILED, **change) == ([("it is off", False)], True, False)


def test_a_failure_spares_the_next_run_its_loading_for_a_day(start):
    assert start(FAILED) == ([("it is off", False)], True, False)
    assert start(PASSED) == ([("it is off", True)], False, False)
    [file], long_ago = tuning_cache.folder().iterdir(), time.time() - 1.1 * tuning_cache.DAY_SECONDS
    os.utime(file, (long_ago, long_ago))
    assert start(PASSED) == ([("", False)], True, True)


def test_a_crash_fails_it_and_is_not_remembered(start):
    [(problem, _)], _, went_on = start(TypeError("takes 3 positional arguments"))
    assert "TypeError: takes 3" in problem and not went_on
    assert start(PASSED) == ([("", False)], True, True)
