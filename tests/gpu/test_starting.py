"""What a real engine with our kernels does before, and instead of, generating."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from opencompass_fastvllm.errors import EngineError
from tests.gpu.device import needs_fast_path
from tests.gpu.test_check import AS_ON_ADA, SMALL_ENGINE

pytestmark = needs_fast_path
ENGINE = SMALL_ENGINE | dict(max_model_len=2048)


@pytest.fixture
def start():
    from opencompass_fastvllm import VLLMFastChat

    started = []

    def model(path, **kwargs):
        started.append(VLLMFastChat(str(path), model_kwargs=ENGINE | kwargs))
        return started[-1]

    yield model
    for each in started:
        each.close()


def replica_of(model):
    [replica] = model.chat_model.pool.opened.status().replicas
    return replica


def test_a_refused_request_is_one_error_and_a_passed_self_test_is_remembered(models, start):
    model = start(models / "small", **AS_ON_ADA)
    with pytest.raises(EngineError, match=r"vLLM refused .*out-of-vocab"):
        model.generate(["Hi"], 4, stop_token_ids=[10**7])
    assert "Paris" in model.generate(["What is the capital of France?"], 16, min_tokens=8)[0]
    [first], restarts = replica_of(model).self_tests, replica_of(model).restarts
    print("FIGURES", first)
    assert not (first.problem or first.remembered or restarts) and first.draft_tokens > 100
    model.close()
    model.generate(["Hi"], 1)
    assert [(test.problem, test.remembered) for test in replica_of(model).self_tests] == [
        ("", True)
    ]


def test_a_failed_self_test_falls_back_before_any_sample(models, start, logged):
    model = start(models / "small", worker_cls="tests.gpu.faults.AcceptsEveryDraft")
    assert "Paris" in model.generate(["What is the capital of France?"], 16)[0]
    replica = replica_of(model)
    assert "were not the likeliest" in replica.self_tests[0].problem and not replica.restarts
    assert sum("starts without speculative decoding" in line for line in logged) == 1


def test_the_self_test_notices_a_packed_cache_that_holds_nothing(models, start):
    model = start(models / "small", pack_kv=True, worker_cls="tests.gpu.faults.NeverWritesItsCache")
    with pytest.raises(EngineError, match=r"self-test of .*pack_kv.* failed: decoded tokens"):
        model.generate(["Hi"], 1)


def test_a_weight_that_the_checkpoint_lacks_is_not_packed_as_zeros(models, start):
    folder = shutil.copytree(models / "wide-6-layers", "lacking")
    for file in (models / "wide-6-layers").glob("*.safetensors"):
        weights = load_file(file)
        weights.pop("model.layers.3.self_attn.o_proj.weight", None)
        save_file(weights, f"{folder}/{file.name}", {"format": "pt"})
    with pytest.raises(EngineError, match=r"lacks weights for \S*layers\.3\.self_attn\.o_proj"):
        # With overrides we leave the files' headers unread, so the engine has to notice.
        start(folder, pack_weights=True, hf_overrides=dict(use_cache=True)).generate(["Hi"], 1)


def test_our_attention_serves_a_users_eagle_head(models, start, tmp_path):
    """The head is random, so few of its tokens are accepted, but all of them are verified."""
    config = json.loads((models / "small" / "config.json").read_bytes())
    hidden, width, vocabulary = (
        config[f"{key}_size"] for key in ("hidden", "intermediate", "vocab")
    )
    kv = hidden * config["num_key_value_heads"] // config["num_attention_heads"]
    shapes = {
        "fc": (hidden, 3 * hidden), "lm_head": (vocabulary, hidden), "norm": (hidden,),
        "midlayer.self_attn.q_proj": (hidden, 2 * hidden),
        "midlayer.self_attn.k_proj": (kv, 2 * hidden),
        "midlayer.self_attn.v_proj": (kv, 2 * hidden),
        "midlayer.self_attn.o_proj": (hidden, hidden), "midlayer.mlp.down_proj": (hidden, width),
        "midlayer.mlp.gate_proj": (width, hidden), "midlayer.mlp.up_proj": (width, hidden),
        "midlayer.hidden_norm": (hidden,), "midlayer.input_layernorm": (hidden,),
        "midlayer.post_attention_layernorm": (hidden,),
    }  # fmt: skip
    weights = {
        f"{name}.weight": torch.randn(shape).bfloat16() / 50 for name, shape in shapes.items()
    }
    (head := tmp_path / "eagle3").mkdir()
    save_file(weights, head / "model.safetensors")
    config |= dict(architectures=["LlamaForCausalLMEagle3"], num_hidden_layers=1)
    config |= dict(draft_vocab_size=vocabulary, tie_word_embeddings=False)
    (head / "config.json").write_text(json.dumps(config))

    eagle = dict(method="eagle3", model=str(head), num_speculative_tokens=3)
    model = start(models / "small", speculative_config=eagle, attention_backend="fastvllm")
    assert "Paris" in model.generate(["What is the capital of France?"], 16)[0]
    print("FIGURES", replica_of(model).self_tests)
    assert [test.problem for test in replica_of(model).self_tests] == [""]
