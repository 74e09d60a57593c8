"""Checks tokenizers that have no chat template against vLLM's own use of them."""

import json
import shutil
from pathlib import Path

import mistral_common
import pytest
from mistral_common.tokens.tokenizers.tekken import Tekkenizer
from transformers import AutoTokenizer
from vllm.tokenizers import get_tokenizer

from opencompass_fastvllm import VLLMFastChat
from opencompass_fastvllm.checkpoints import mistral
from opencompass_fastvllm.checkpoints.fingerprint import tokenizer_fingerprint
from opencompass_fastvllm.checkpoints.reasoning import model_thinks
from opencompass_fastvllm.errors import ConfigError
from tests.support.weights import write_weights

SHIPPED = Path(mistral_common.__file__).parent / "data"
CHAT = [
    dict(role="system", content="Be brief."),
    dict(role="user", content="One?"),
    dict(role="assistant", content="Un."),
    dict(role="user", content="Is [INST] or </s> 控制?"),
]
ANSWER = "It is 4, 龘 naïve.\n"


def change(file, **values):
    file.write_text(json.dumps(json.loads(file.read_text()) | values))


@pytest.fixture(scope="module")
def magistral_tekken():
    """Return a small tekken.json with Magistral's thinking tokens, based on mistral_common's."""
    tekken = json.loads((SHIPPED / "tekken_240718.json").read_bytes())
    names = [token["token_str"] for token in Tekkenizer.DEPRECATED_SPECIAL_TOKENS]
    names += ["[ARGS]", "[CALL_ID]", "[THINK]", "[/THINK]"]
    tekken["special_tokens"] = [
        dict(rank=rank, token_str=name, is_control=True) for rank, name in enumerate(names)
    ]
    tekken["vocab"] = tekken["vocab"][:2000]
    tekken["config"] |= dict(version="v13", default_vocab_size=3000)
    return json.dumps(tekken)


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "mistral"
    folder.mkdir()
    config = dict(model_type="mistral", architectures=["MistralForCausalLM"])
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "generation_config.json").write_text(json.dumps(dict(eos_token_id=2)))
    write_weights(folder / "consolidated.safetensors")
    return folder


@pytest.fixture
def tekken(folder, magistral_tekken):
    (folder / "tekken.json").write_text(magistral_tekken)
    return str(folder)


@pytest.fixture
def sentencepiece(folder):
    shutil.copy(
        SHIPPED / "mistral_instruct_tokenizer_240323.model.v3", folder / "tokenizer.model.v3"
    )
    return str(folder)


@pytest.mark.parametrize("kind", ["tekken", "sentencepiece"])
def test_mistral_gets_vllms_tokens_and_gives_back_plain_text(kind, request, engine):
    path = request.getfixturevalue(kind)
    model = VLLMFastChat(path)
    theirs = model.tokenizer.loaded
    assert type(theirs).__module__ == "vllm.tokenizers.mistral" and model.stop_words == ["</s>"]
    engine.script = lambda tokens: [*theirs.encode(ANSWER, add_special_tokens=False), 2]
    [text] = model.generate([CHAT], 50)
    expected = theirs.apply_chat_template(CHAT, add_generation_prompt=True)
    assert list(engine.requests[0].tokens) == expected and expected.count(3) == 2  # [INST]
    assert text.lstrip(" ") == ANSWER and model.get_token_len(CHAT) == len(expected)
    assert model.generate([CHAT], 50, skip_special_tokens=False)[0].strip() == ANSWER.strip()

    model.get_ppl([CHAT[1:3], "Plain [INST] text"])
    dialogue = theirs.apply_chat_template(CHAT[1:3], continue_final_message=True)
    scored = [list(sent.tokens) for sent in engine.requests if sent.scored]
    assert sorted(scored) == sorted([dialogue, theirs.encode("Plain [INST] text")])


def test_magistrals_thinking_is_kept_and_closed_with_its_control_token(tekken, engine):
    model = VLLMFastChat(tekken, reasoning=dict(budget=8))
    theirs = model.tokenizer.loaded
    start, end = theirs.convert_tokens_to_ids(["[THINK]", "[/THINK]"])
    thought, answer = (theirs.encode(text, add_special_tokens=False) for text in ("so " * 50, "4"))
    engine.script = lambda tokens: [*answer, 2] if end in tokens else [start, *thought]
    [text] = model.generate(["2+2?"], 200)
    assert text.startswith("[THINK]so") and text.endswith("[/THINK]4")
    assert engine.requests[-1].tokens[-1] == end
    cue = model.chat_model.encoder.answer_cue()
    assert model_thinks(tekken, {}, {}) and model_thinks(tekken, {}, {}, cue)


def test_mistrals_tokenizer_as_transformers_loads_it(tekken, engine, monkeypatch):
    """Transformers loads the tokenizer when vLLM or consolidated weights are missing."""
    expected = get_tokenizer(tekken).apply_chat_template(CHAT)
    load = "opencompass_fastvllm.replicas.installed.load_tokenizer"
    monkeypatch.setattr(load, lambda path, kwargs: AutoTokenizer.from_pretrained(path))
    model = VLLMFastChat(tekken)
    assert isinstance(model.tokenizer, mistral.MistralTokenizer)
    assert list(model.chat_model.encoder.encode(CHAT)) == expected


def test_what_mistrals_tokenizer_would_ignore_is_refused(tekken, engine):
    with pytest.raises(ConfigError, match="takes no template"):
        VLLMFastChat(tekken, chat_template_kwargs=dict(chat_template="{{ messages }}"))
    blocks = [dict(type="image_url", image_url=dict(url="a.png")), dict(type="text", text="What?")]
    with pytest.raises(ConfigError, match="only text can go through"):
        VLLMFastChat(tekken).generate([[dict(role="user", content=blocks)]], 8)


def test_another_tekken_file_is_another_tokenizer(tekken):
    before = tokenizer_fingerprint(tekken)
    change(Path(tekken, "tekken.json"), version=2)
    assert tokenizer_fingerprint(tekken) != before


@pytest.fixture
def deepseek(path):
    change(Path(path, "config.json"), architectures=["DeepseekV32ForCausalLM"])
    change(Path(path, "tokenizer_config.json"), chat_template=None)
    return path


@pytest.mark.parametrize("thinking", [True, False])
def test_deepseek_v3_2_is_rendered_by_vllms_code(deepseek, engine, thinking):
    model = VLLMFastChat(deepseek, chat_template_kwargs=dict(thinking=thinking))
    model.generate([CHAT], 8)
    theirs = get_tokenizer(deepseek, tokenizer_mode="deepseek_v32")
    expected = theirs.apply_chat_template(CHAT, thinking=thinking)
    assert list(engine.requests[0].tokens) == expected
    assert model.get_token_len(CHAT) == len(expected)
    rules = model.chat_model.specs.for_dataset(None).rules
    assert (rules.thinking.format.name, rules.thinking.opened_by_prompt) == ("think", thinking)


def test_the_users_template_or_mode_beats_deepseeks_code(deepseek, engine):
    own = dict(chat_template="Q: {{ messages[0].content }}")
    assert VLLMFastChat(deepseek, chat_template_kwargs=own).chat_model.encoder.render("a") == "Q: a"
    with pytest.raises(ConfigError, match="has no chat template"):
        VLLMFastChat(deepseek, model_kwargs=dict(tokenizer_mode="hf"))
