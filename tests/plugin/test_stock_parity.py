"""What we send to the engine equals what the stock class sends."""

import inspect
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from opencompass.models import vllm_with_tf_above_v4_33 as stock_module
from opencompass.openicl.icl_prompt_template import PromptTemplate

from opencompass_fastvllm import VLLMFastChat

Original = stock_module.VLLMwithChatTemplate
SYSTEM_ROLE = dict(
    round=[dict(role="HUMAN", api_role="HUMAN"), dict(role="BOT", api_role="BOT", generate=True)],
    reserved_roles=[dict(role="SYSTEM", api_role="SYSTEM")],
)
DIALOGUE = dict(
    begin=[dict(role="SYSTEM", fallback_role="HUMAN", prompt="Be brief.")],
    round=[
        dict(role="HUMAN", prompt="1 + 1?"),
        dict(role="BOT", prompt="2"),
        dict(role="HUMAN", prompt="{question}"),
        dict(role="BOT", prompt=""),
    ],
)
CUSTOM = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}{{ mood }}"


@pytest.fixture
def stock_calls(monkeypatch, tokenizer):
    calls = []

    def generate(prompts, params):
        calls.append((prompts, params))
        return []

    llm = SimpleNamespace(get_tokenizer=lambda: tokenizer, generate=generate)
    monkeypatch.setattr(stock_module, "LLM", lambda *args, **kwargs: llm)
    return calls


@pytest.mark.parametrize(
    "options",
    [
        {},
        dict(meta_template=SYSTEM_ROLE),
        dict(stop_words=["STOP", "<|im_end|>"], max_seq_len=99),
        dict(chat_template_kwargs=dict(chat_template=CUSTOM, mood="glad")),
        dict(fastchat_template="vicuna"),
    ],
)
def test_prompt_ids_and_stop_words_equal_stocks(path, engine, stock_calls, tokenizer, options):
    Path(path, "generation_config.json").write_text(json.dumps(dict(eos_token_id=[2, 0])))
    prompts = ["plain 文字", PromptTemplate(DIALOGUE).generate_item(dict(question="2 + 2?"))]
    stock, ours = Original(path, generation_kwargs={}, **options), VLLMFastChat(path, **options)
    for model in (stock, ours):
        model.generate_from_template(prompts, max_out_len=8)

    [(sent, params)] = stock_calls
    expected = [
        tokenizer.encode(prompt) if isinstance(prompt, str) else prompt["prompt_token_ids"]
        for prompt in sent
    ]
    assert [list(request.tokens) for request in engine.requests] == expected
    assert ours.stop_words == sorted(params.stop)
    assert engine.requests[0].sampling == dict(temperature=0, max_tokens=8)
    assert ours.max_seq_len == stock.max_seq_len
    for prompt in prompts:
        lengths = [model.get_token_len_from_template(prompt, "gen") for model in (stock, ours)]
        assert lengths[0] == lengths[1]


def test_stocks_arguments_come_first_and_in_order():
    theirs, ours = (list(inspect.signature(kind).parameters) for kind in (Original, VLLMFastChat))
    assert ours[: len(theirs)] == theirs


def test_tokenizer_only_counts_tokens_and_starts_nothing(path, engine):
    model = VLLMFastChat(path, tokenizer_only=True)
    assert model.get_token_len("Hi") == Original(path, tokenizer_only=True).get_token_len("Hi")
    with pytest.raises(ValueError, match="tokenizer_only=True"):
        model.generate(["Hi"], 4)
    assert not engine.replicas


def test_an_adapter_turns_lora_on_at_its_rank(path, engine, tmp_path):
    (tmp_path / "adapter_config.json").write_text('{"r": 48}')
    VLLMFastChat(path, lora_path=str(tmp_path)).generate(["Hi"], 4)
    [spec] = engine.specs
    assert spec.kwargs == dict(trust_remote_code=True, enable_lora=True, max_lora_rank=64)


def test_both_message_forms_give_one_prompt(path, engine):
    forms = [
        [dict(role="system", content="Be brief."), dict(role="user", content="Hi")],
        [dict(role="SYSTEM", prompt="Be brief."), dict(role="HUMAN", prompt="Hi")],
        [dict(role="system", prompt="Be brief."), "Hi"],
        [dict(role="SYSTEM", content="Be brief."), "Hi", dict(role="assistant", content="")],
    ]
    VLLMFastChat(path).generate(forms, 4)
    assert len({tuple(request.tokens) for request in engine.requests}) == 1
    assert "system\nBe brief." in engine.tokenizer.decode(list(engine.requests[0].tokens))
