import json
import sys
from pathlib import Path

import pytest

from opencompass_fastvllm import VLLMFastChat
from opencompass_fastvllm.errors import ConfigError, EngineError


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(stop_word=["x"]), "no option 'stop_word'. Did you mean 'stop_words'"),
        (dict(max_outlen=5), "Did you mean 'max_out_len'"),
        (dict(stop_words="Question"), "stop_words='Question' cannot work. Expected `array"),
        (dict(model_kwargs=dict(tensor_paralel_size=2)), "Did you mean 'tensor_parallel_size'"),
        (dict(model_kwargs=dict(gpu_memory_utilization=90)), "gpu_memory_utilization=90.*<= 1"),
        (dict(model_kwargs=dict(max_model_len=0)), "max_model_len=0"),
        (dict(generation_kwargs=dict(temprature=1)), "Did you mean 'temperature'"),
        (dict(generation_kwargs=dict(top_p=1.5)), "top_p=1.5 cannot work"),
        (dict(generation_kwargs=dict(temperature="0.6")), "temperature='0.6' cannot work"),
        (dict(generation_kwargs=dict(max_new_tokens=0)), "max_tokens=0"),
        (dict(generation_kwargs=dict(max_new_tokens=5, max_tokens=6)), "Keep one"),
        (dict(generation_kwargs=dict(num_beams=4)), "beam search"),
        (dict(generation_kwargs=dict(max_length=4)), "Use max_tokens"),
        (dict(generation_kwargs=dict(max_tokens=4), max_out_len_override=8), "Keep one"),
        (dict(max_out_len_override=True), "max_out_len_override=True"),
        (dict(lora_path="/no/adapter"), "/no/adapter does not exist"),
        (dict(lora_path=".", model_kwargs=dict(enable_lora=False)), "enable_lora=False"),
        (dict(path="./missing"), "./missing does not exist"),
        (dict(path="."), "holds no config.json"),
    ],
)
def test_a_bad_setting_is_named_before_any_engine_starts(path, engine, options, message):
    with pytest.raises(ConfigError, match=message):
        VLLMFastChat(**{"path": path, **options})
    assert not engine.replicas


def test_a_missing_chat_template_is_named(path):
    file = Path(path, "tokenizer_config.json")
    file.write_text(json.dumps({**json.loads(file.read_text()), "chat_template": None}))
    with pytest.raises(ConfigError, match=r"has no chat template.*chat_template_kwargs"):
        VLLMFastChat(path)


def test_a_broken_vllm_shows_its_real_cause(path, monkeypatch, tmp_path):
    (tmp_path / "vllm.py").write_text("raise ImportError('libcudart.so.13 is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "vllm")
    with pytest.raises(EngineError, match=r"libcudart\.so\.13 is missing"):
        VLLMFastChat(path)


def test_hugging_face_spellings_are_translated(path, engine):
    given = dict(max_new_tokens=5, min_new_tokens=2, eos_token_id=7, pad_token_id=0, top_k=None)
    before = dict(given)
    VLLMFastChat(path, generation_kwargs=given).generate(["say 9"], 100)
    expected = dict(temperature=0, max_tokens=5, min_tokens=2, stop_token_ids=[7])
    assert engine.requests[0].sampling == expected
    assert given == before


def test_do_sample_without_a_temperature_warns(path, logged):
    VLLMFastChat(path, generation_kwargs=dict(do_sample=True))
    assert any("do_sample=True without a temperature is greedy" in line for line in logged)


def test_n_pays_only_for_the_sample_that_is_scored(path, engine, logged):
    model = VLLMFastChat(path, generation_kwargs=dict(n=4, temperature=1))
    assert len(model.generate(["Hi"], 4)) == len(engine.requests) == 1
    assert "n" not in engine.requests[0].sampling
    assert any("Put n=4 on the dataset" in line for line in logged)


def test_a_prompt_asked_again_gets_a_new_seed(path, engine):
    for _ in range(2):
        model = VLLMFastChat(path, generation_kwargs=dict(temperature=1, seed=3))
        model.generate(["Hi", "Hi"], 4)
        model.generate(["Hi"], 4)
    seeds = [request.sampling["seed"] for request in engine.requests]
    assert len(set(seeds)) == 3 and seeds[:3] == seeds[3:]


def test_a_malformed_prompt_is_named(path, engine):
    with pytest.raises(ConfigError, match=r"Prompt 1 .*needs a role"):
        VLLMFastChat(path).generate(["fine", [dict(text="Hi")]], 4)
