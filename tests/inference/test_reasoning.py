import json
from pathlib import Path

import pytest
from opencompass.utils.text_postprocessors import extract_non_reasoning_content

from opencompass_fastvllm import VLLMFastChat
from opencompass_fastvllm.errors import ConfigError
from tests.support.commands import fastvllm
from tests.support.runs import (
    RUN_DIR,
    column,
    dataset,
    model,
    opencompass,
    report,
    template_ending,
    whole_outputs,
)

QWQ = dict(chat_template=template_ending("<think>\n"))
QWEN3 = template_ending("{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}")


def script_thinker(engine, thoughts, end="</think>"):
    """The prompt `say k` thinks `thoughts[k]`. Once that is closed for it, it answers."""
    encode = engine.tokenizer.encode

    def script(tokens):
        prompt, _, said = engine.tokenizer.decode(list(tokens)).rpartition("assistant\n")
        rest = "Forced: 4" if end in said else thoughts[int(prompt.split("say ")[-1][0])]
        return [*encode(rest), engine.tokenizer.eos_token_id]

    engine.script = script
    engine.options["window"] = 32768


def test_the_report_counts_what_could_have_moved_the_score(path, engine, logged):
    loop = "Wait, let me check that again. " * 900
    script_thinker(engine, ["Question?</think>\n\n4\nQuestion", loop, "I give up", "hm</think>4"])
    data = dataset("data", [f"say {k}" for k in range(4)], inferencer=dict(stopping_criteria=["Q"]))
    opencompass([model(path, max_out_len=9000, chat_template_kwargs=QWQ)], [data])
    assert column("data", "finish_reason") == ["stop", "loop", "stop", "stop"]
    assert whole_outputs("data")[0] == "Question?</think>\n\n4\n"
    entry = report()["datasets"]["data"]
    keys = "loops", "forced_answers", "ended_in_thinking", "stops_in_thinking", "score_at_stake"
    assert [entry[key] for key in keys] == [1, 0, 2, 1, 50.0]
    assert any("at most 50 points" in line for line in logged)


def test_stop_in_thinking_restores_stocks_behaviour(path, engine):
    script_thinker(engine, ["Hm. Question?</think>4"])
    fast = VLLMFastChat(path, chat_template_kwargs=QWQ, reasoning=dict(stop_in_thinking=True))
    assert fast.generate(["say 0"], 99, ["Question"]) == ["Hm. "]


def test_budgets_differ_by_dataset(path, engine, logged):
    script_thinker(engine, ["123456789"])
    per_dataset = {"aime*": dict(budget=6), "aime-short": dict(budget=1), "amie": dict(budget=2)}
    reasoning = dict(budget=3, closing_phrase="!", per_dataset=per_dataset)
    names = ["aime-1", "aime-short", "math"]
    datasets = [dataset(name, ["say 0"]) for name in names]
    opencompass([model(path, chat_template_kwargs=QWQ, reasoning=reasoning)], datasets)
    texts = [whole_outputs(name)[0] for name in names]
    assert texts == [f"{thought}!</think>\n\nForced: 4" for thought in ("123456", "1", "123")]
    assert {extract_non_reasoning_content(text) for text in texts} == {"Forced: 4"}
    assert [line for line in logged if "matches no dataset" in line] == [
        "reasoning per_dataset: 'amie' matches no dataset's abbr."
    ]


def test_markers_that_are_special_tokens_stay_in_a_forced_answer(path, engine):
    start, end = "<jupyter_start>", "<jupyter_output>"
    script_thinker(engine, [f"{start}123456"], end)
    reasoning = dict(budget=2, closing_phrase="", start_marker=start, end_marker=end)
    [text] = VLLMFastChat(path, reasoning=reasoning).generate(["say 0"], 99)
    assert text == f"{start}12{end}\n\nForced: 4"


@pytest.mark.parametrize("template", [{}, dict(chat_template=QWEN3, enable_thinking=False)])
def test_a_budget_without_thinking_warns(path, engine, logged, template):
    engine.script = lambda tokens: engine.tokenizer.encode("123456<|im_end|>")
    fast = VLLMFastChat(path, chat_template_kwargs=template, reasoning=dict(budget=2))
    assert fast.generate(["What does this mean: <think>"], 99) == ["123456"]
    assert any("a thinking budget is set, but none of 1 outputs thinks" in line for line in logged)


def test_a_budget_that_the_output_limit_cannot_hold_warns(path, engine, logged):
    VLLMFastChat(path, reasoning=dict(budget=16384, answer_tokens=2048)).generate(["Hi"], 512)
    assert any("the output limit is 512" in line for line in logged)


def test_a_changed_budget_is_not_resumed(path, engine, logged):
    opencompass([model(path, reasoning=dict(budget=30))], [dataset("data", ["say 3"])])
    Path("out/run/predictions/m/data.json").unlink()
    opencompass([model(path, reasoning=dict(budget=31))], [dataset("data", ["say 3"])])
    assert any("reasoning.budget changed from 30 to 31" in line for line in logged)


@pytest.mark.parametrize(
    ("reasoning", "message"),
    [
        (dict(buget=5), "Did you mean 'budget'"),
        (dict(budget=-1), "reasoning budget=-1"),
        (dict(budget="16k"), "reasoning budget='16k'"),
        (dict(on_loop="cut"), "Use one of 'stop', 'answer', 'record', 'off'"),
        (dict(end_marker=" "), "reasoning end_marker=' '"),
        (dict(per_dataset=dict(aime=5)), "per_dataset"),
        (
            dict(per_dataset=dict(aime=dict(answer_tokens=0))),
            r"per_dataset\['aime'\] answer_tokens",
        ),
    ],
)
def test_bad_reasoning_options_are_named(path, reasoning, message):
    with pytest.raises(ConfigError, match=message):
        VLLMFastChat(path, reasoning=reasoning)


@pytest.mark.parametrize(
    ("cue", "output", "closers"),
    [
        ("<think:6124c78e>", "3</think:6124c78e>4", ""),
        ("<ifm|think_fast>\n", "3</ifm|think_fast>\n4", ""),
        ("", "<|plamo:begin_think:plamo|>3<|plamo:end_think:plamo|>4", ""),
        (
            "<|open|>think<|sep|>",
            "3<|close|>think<|sep|><|open|>response<|sep|>4",
            "<|close|>response<|sep|><|close|>message<|sep|>",
        ),
    ],
)
def test_a_format_is_found_from_the_template_or_the_output(path, engine, cue, output, closers):
    script_thinker(engine, [output + closers])
    fast = model(path, chat_template_kwargs=dict(chat_template=template_ending(cue)))
    opencompass([fast], [dataset("data", ["say 0"])])
    assert column("data")[0][column("data", "answer_start")[0] :] == "4"


def test_outputs_that_loop_up_to_a_short_limit_count_as_looping(path, engine, logged):
    steps = "".join(f"Step {n}: Add the two numbers again.\n" for n in range(1, 99))
    engine.script = lambda tokens: engine.tokenizer.encode(steps)
    opencompass([model(path, max_out_len=256)], [dataset("data", list("abcdef"))], mode="all")
    assert column("data", "finish_reason") == ["length"] * 6
    printed = fastvllm("report", RUN_DIR).stdout
    [score] = json.loads(fastvllm("report", RUN_DIR, "--json").stdout)["scores"]
    assert (score["cut"], score["looping"]) == (6, 6)
    assert "6 of 6 outputs looped" in printed and "Raise the output limit" not in printed
    assert not any("cut off" in line for line in logged)
