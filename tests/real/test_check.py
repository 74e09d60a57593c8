"""On the installed engine. With no GPU, these show only that the probes read vLLM rightly."""

import json
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from opencompass_fastvllm import VLLMFastChat
from opencompass_fastvllm.cli.main import main
from opencompass_fastvllm.errors import EngineError
from opencompass_fastvllm.fidelity.questions import QUESTIONS
from opencompass_fastvllm.replicas import caches
from opencompass_fastvllm.workflows.check import engines
from tests.real.conftest import ENGINE
from tests.support.texts import prose

VOCABULARY = 1024


@pytest.fixture
def tiny(model_path):
    """A few random weights that make some tokens far likelier, and a short vocabulary to sort."""
    config = AutoConfig.from_pretrained(model_path, vocab_size=VOCABULARY)
    config.update(dict(hidden_size=128, intermediate_size=128, num_hidden_layers=2))
    config.update(dict(num_attention_heads=2, num_key_value_heads=1, initializer_range=0.4))
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(model_path)
    tokenizer.train_new_from_iterator([prose(2000), *QUESTIONS], VOCABULARY).save_pretrained("tiny")
    AutoModelForCausalLM.from_config(config).float().save_pretrained("tiny")
    return str(Path("tiny").absolute())


def test_a_check_and_a_self_test_pass(tiny, monkeypatch, tmp_path):
    # Without what it has noted of each model class, vLLM starts a process to find it out.
    (noted := caches.root() / "modelinfos").mkdir(parents=True, exist_ok=True)
    (tmp_path / "modelinfos").symlink_to(noted)
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))  # the engines' log outlives the command
    monkeypatch.setattr("opencompass_fastvllm.workflows.check.running.ours_among", lambda _: True)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in ENGINE.items()]
    flags += ["--temperature=0.6", "--top-p=0.95", "--tokens=600", "--context=128", "--json"]
    result = CliRunner().invoke(main, ["check", tiny, *flags], catch_exceptions=False)
    answer = json.loads(result.stdout)
    assert result.exit_code == 0 and answer["tokens"] >= 600 and answer["outside"] == 0
    assert answer["kl_divergence"] < 1e-4 and answer["tokens_per_step"] == 1
    assert answer["self_test"]["kl_divergence"] < 1e-4 and answer["self_test"]["tokens"] > 20
    assert answer["model_kwargs"]["max_logprobs"] == engines.TOP_TOKENS


def test_a_checkpoint_that_lacks_a_matrix_is_refused_with_no_packing_too(tiny):
    weights = load_file(f"{tiny}/model.safetensors")
    del weights["model.layers.1.mlp.down_proj.weight"]
    save_file(weights, f"{tiny}/model.safetensors", {"format": "pt"})
    with pytest.raises(EngineError, match=r"lacks weights for model\.layers\.1\.mlp\.down_proj"):
        VLLMFastChat(tiny, model_kwargs=ENGINE).generate(["Hi"], 1)
