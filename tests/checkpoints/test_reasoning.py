import json
from pathlib import Path

import pytest

from opencompass_fastvllm.checkpoints.reasoning import model_thinks
from opencompass_fastvllm.traces.formats import with_markers

QWEN3 = "{% if enable_thinking is false %}<think></think>{% endif %}"
MAGISTRAL_TEKKEN = json.dumps(dict(special_tokens=[dict(token_str="[THINK]")]))


def checkpoint(files, name="step-100"):
    folder = Path("models", name)
    folder.mkdir(parents=True)
    for file, content in files.items():
        (folder / file).write_text(content)
    return str(folder)


@pytest.mark.parametrize(
    ("files", "thinks"),
    [
        ({"tekken.json": MAGISTRAL_TEKKEN}, True),
        ({"chat_template.jinja": "[THINK]{{ thought }}[/THINK]"}, True),
        ({"tekken.json": MAGISTRAL_TEKKEN.replace("THINK", "INST")}, False),
        ({"tekken.json": MAGISTRAL_TEKKEN, "chat_template.jinja": "[INST]"}, False),
        ({}, False),
    ],
)
@pytest.mark.parametrize("cue", ["", "[/INST]"])
def test_a_renamed_magistral_is_recognised_with_or_without_a_tokenizer(files, thinks, cue):
    assert model_thinks(checkpoint(files), {}, {}, cue) is thinks


@pytest.mark.parametrize(
    ("template", "template_kwargs", "cue", "thinks"),
    [
        (QWEN3, {}, "", True),
        (QWEN3, dict(enable_thinking=False), "", False),
        (QWEN3, {}, "<think></think>", False),
        ("<think>", dict(enable_thinking=False), "<think>", True),  # it ignores the switch
        ("plain", {}, "", False),
        ("plain", {}, "<think:6124c78e>", True),
        ("plain", {}, "<|open|>think<|sep|>", True),
        ("{% if reasoning_effort != 'no_think' %}", {}, "", True),
        ("{% if reasoning_effort != 'no_think' %}", dict(reasoning_effort="no_think"), "", False),
        ("plain", dict(thinking=True), "", True),
        ("plain", dict(chat_template=QWEN3), "", True),
    ],
)
def test_the_template_and_its_switches_decide(template, template_kwargs, cue, thinks):
    path = checkpoint({"chat_template.jinja": template})
    assert model_thinks(path, {}, template_kwargs, cue) is thinks


def test_the_name_the_users_markers_and_a_separate_tokenizer_count():
    plain, magistral = checkpoint({}), checkpoint({"tekken.json": MAGISTRAL_TEKKEN}, "tokenizer")
    assert model_thinks(checkpoint({}, "QwQ-32B"), {}, {})
    assert model_thinks(plain, {}, {}, own_format=with_markers("<a>", "</a>"))
    assert model_thinks(plain, dict(tokenizer=magistral), {})
