import pytest

from opencompass_fastvllm import VLLMFastChat
from opencompass_fastvllm.inference import warnings
from opencompass_fastvllm.planning.fp8_cache import cautions
from opencompass_fastvllm.planning.gpus import find_gpu
from tests.planning.test_plan import plan
from tests.support.model_configs import CONFIGS

FP8 = dict(kv_cache_dtype="fp8")
HARM, BACKEND = "QwenLM/Qwen3#840", "changes the attention backend"


@pytest.mark.parametrize(
    ("name", "gpu", "engine", "expected"),
    [
        ("7B", "L20", FP8, [HARM, BACKEND]),
        ("1.5B", "H100", dict(kv_cache_dtype="fp8_e5m2"), [HARM]),
        ("32B", "4090", FP8, [BACKEND]),
        ("32B", "L20", FP8 | dict(attention_backend="FLASHINFER"), []),
        ("gemma4-E2B", "H100", FP8, []),
        ("7B", "L20", {}, []),
    ],
)
def test_who_is_cautioned(name, gpu, engine, expected):
    text = " ".join(cautions(CONFIGS[name], find_gpu(gpu), engine))
    assert [phrase for phrase in (HARM, BACKEND) if phrase in text] == expected


def test_a_plan_that_offers_it_as_a_lever_says_so_too():
    for name, count in [("7B", 1), ("32B", 0)]:
        assert " ".join(plan(name, "--gpus", "2xL20")["notes"]).count(HARM) == count


def test_a_run_warns_once(path, engine, install_gpus, logged, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    install_gpus("NVIDIA L20", 46068, [0])
    # A real qwen2 config would change the class of the tokenizer that the tests share.
    monkeypatch.setattr(warnings, "read_config", lambda *_: CONFIGS["7B"])
    model = VLLMFastChat(path, model_kwargs=FP8)
    for _ in range(2):
        model.generate(["say 3"], 8)
        model.close()
    assert [sum(phrase in line for line in logged) for phrase in (HARM, BACKEND)] == [1, 1]
