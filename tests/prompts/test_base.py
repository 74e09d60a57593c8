"""A base model's prompts, against those that OpenCompass's VLLM class gives to vLLM."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from opencompass.models import VLLM
from tokenizers import Tokenizer, processors
from transformers import AutoTokenizer

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.workflows.config.conversion import from_vllm
from tests.support import runs
from tests.support.commands import fastvllm, run

ROUND = [dict(role="HUMAN", prompt="Q: {question}"), dict(role="BOT", prompt="A: {answer}")]
SYSTEM = dict(role="SYSTEM", fallback_role="HUMAN", prompt="Be brief.")
META = dict(
    begin="<<",
    round=[dict(role="HUMAN", begin="U:", end="\n"), dict(role="BOT", begin="B:", generate=True)],
)


@pytest.fixture
def base(path):
    """The test model with no chat template, and a tokenizer that adds a start token."""
    Path(path, "chat_template.jinja").unlink(missing_ok=True)
    file = Path(path, "tokenizer_config.json")
    changes = dict(chat_template=None, tokenizer_class="PreTrainedTokenizerFast")
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    tokenizer = Tokenizer.from_file(f"{path}/tokenizer.json")
    start = tokenizer.id_to_token(1)
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{start} $A", special_tokens=[(start, 1)]
    )
    tokenizer.save(f"{path}/tokenizer.json")
    return path


@pytest.mark.parametrize("meta_template", [None, META])
def test_a_converted_vllm_model_gets_the_same_ids_and_sampling(
    base, engine, monkeypatch, meta_template
):
    tokenizer, stock = AutoTokenizer.from_pretrained(base), []

    def generate(texts, sampling):
        stock.extend((tokenizer.encode(text), sampling.temperature) for text in texts)
        return [SimpleNamespace(prompt="", outputs=[SimpleNamespace(text="4")]) for _ in texts]

    llm = SimpleNamespace(generate=generate, get_tokenizer=lambda: tokenizer)
    monkeypatch.setattr(VLLM, "_load_model", lambda self, *_: setattr(self, "model", llm))
    chat = dict(begin=[SYSTEM, "</E>"], round=ROUND)
    datasets = [
        runs.dataset(
            "chat",
            ["One?", "Two {x}?"],
            dict(type="PromptTemplate", template=chat, ice_token="</E>"),
        ),
        runs.dataset("text", ["三? "], dict(type="PromptTemplate", template=" {question}\n")),
    ]
    datasets[0]["infer_cfg"] |= dict(
        ice_template=dict(type="PromptTemplate", template=dict(round=ROUND)),
        retriever=dict(type="FixKRetriever", fix_id_list=[1, 0]),
    )
    model = dict(type="opencompass.models.VLLM", abbr="model", path=base, max_out_len=20)
    model |= dict(batch_size=4, meta_template=meta_template, run_cfg=dict(num_gpus=0))
    assert "--convert would" in run([model], datasets, "--debug").stdout
    shutil.rmtree(runs.RUN_DIR)
    assert run([model], datasets, "--debug", "--convert").exit_code == 0
    ours = [(list(sent.tokens), sent.sampling["temperature"]) for sent in engine.requests]
    assert sorted(ours) == sorted(stock) and [ids[0] for ids, _ in ours] == [1, 1, 1]


def test_conversion_keeps_what_the_vllm_class_uses():
    sampling = dict(temperature=0, do_sample=True, max_tokens=5, stop=["x"])
    model = from_vllm(dict(path="m", generation_kwargs=sampling, stop_words=["Q:"], lora_path="a"))
    assert model["generation_kwargs"] == dict(temperature=0)
    assert (model["stop_words"], model["lora_path"]) == (["Q:"], "a")
    with pytest.raises(ConfigError, match="mode='mid'"):
        from_vllm(dict(path="m", mode="mid"))


def test_eval_names_the_flag_and_then_sends_plain_text(base, engine):
    Path("mine.csv").write_text("question,answer\nOne?,1\n")
    error = fastvllm("eval", base, "mine.csv", "--debug").stderr
    assert "pass --base." in error and "fastchat" not in error
    runs.wait_for_a_new_second()
    assert fastvllm("eval", base, "mine.csv", "--debug", "--base").exit_code == 0
    start, *rest = engine.requests[0].tokens
    asked = "One?\nWork it out, and put your final answer in \\boxed{}."
    assert (start, engine.tokenizer.decode(rest)) == (1, asked)
