"""Whatever the model and the evaluator, thinking is never scored."""

import json
import re
from functools import wraps
from pathlib import Path

import pytest
from opencompass.datasets import MBPPPassKEvaluator
from opencompass.registry import TEXT_POSTPROCESSORS

from opencompass_fastvllm import VLLMFastChat
from opencompass_fastvllm.plugin.answer_rows import read_verdicts
from tests.support import runs
from tests.support.commands import fastvllm, run
from tests.support.runs import RUN_DIR, column, model, results, template_ending
from tests.traces.test_formats import OUTPUTS

QWQ = dict(chat_template=template_ending("<think>\n"))
EXACT = dict(evaluator=dict(type="AccwithDetailsEvaluator"))
OURS = dict(evaluator=dict(type="opencompass_fastvllm.FinalAnswerEvaluator"))
SPECIAL = dict(start_marker="<jupyter_start>", end_marker="<jupyter_output>")
STRIPPING = dict(type="opencompass.utils.text_postprocessors.extract_non_reasoning_content")


def generates(engine, text, judge=""):
    def script(tokens):
        judging = "Judge" in engine.tokenizer.decode(list(tokens))
        return engine.tokenizer.encode(f"{judge if judging else text}<|im_end|>")

    engine.script = script


THOUGHT = "Well, the answer is A. Or</think>\n\nB: y"


def quiz(eval_cfg, abbr="data", gold="4", **extra):
    rows = [dict(question=f"Question {row}", answer=gold) for row in range(2)]
    return runs.dataset(abbr, rows, **extra) | dict(eval_cfg=eval_cfg)


def judged(judge):
    data = quiz({})
    evaluator = dict(
        type="GenericLLMEvaluator",
        prompt_template=dict(type="PromptTemplate", template="Judge: {prediction}"),
        dataset_cfg={key: data[key] for key in ("type", "path", "reader_cfg")},
        judge_cfg=judge,
        dict_postprocessor=dict(type="opencompass.datasets.generic_llmjudge_postprocess"),
    )
    return data | dict(eval_cfg=dict(evaluator=evaluator))


def accuracy(abbr="data"):
    return results(abbr)["accuracy"]


def score_of(file):
    return json.loads(fastvllm("score", file, "--json").stdout)["scores"][0]["score"]


def test_opencompass_ifeval_and_a_csv_of_choices_get_the_answer(path, engine):
    row = dict(key=1, prompt="No commas", instruction_id_list=["punctuation:no_comma"], kwargs=[{}])
    Path("ifeval.jsonl").write_text(json.dumps(row))
    Path("choices.csv").write_text("question,A,B,answer\nWhich?,x,y,B\n")
    ifeval = runs.stock_dataset("IFEval/IFEval_gen.py", 1)
    ifeval["path"] = str(Path("ifeval.jsonl").absolute())
    choices = dict(path=str(Path("choices.csv").absolute()))
    generates(engine, THOUGHT)
    models = [model(path, chat_template_kwargs=QWQ)]

    def scores():
        return results("IFEval")["Prompt-level-strict-accuracy"], accuracy("choices")

    assert "read only the answer" in run(models, [ifeval, choices], "--debug").stdout
    assert scores() == (100, 100)
    assert column("choices") == [THOUGHT]
    assert column("choices", "answer_start") == [THOUGHT.rindex("B")]
    run(models, [ifeval, choices], "--debug", "--keep-thinking")
    assert scores() == (0, 0) and len(engine.requests) == 2


@pytest.mark.parametrize(
    ("verdict", "score", "cut"),
    [("Alright, no.</think>B", 0, 0), ("But yes.</think>A", 100, 0), ("Alright, " * 99, 0, 2)],
)
def test_a_judge_sees_the_answer_and_its_own_thinking_is_no_verdict(
    path, engine, verdict, score, cut
):
    generates(engine, "Secret</think>4", judge=verdict)
    thinker = model(path, chat_template_kwargs=QWQ)
    output = run([thinker], [judged(thinker)], "--debug").stdout
    assert (accuracy(), results("data")["fastvllm"]["judges_cut"]) == (score, cut)
    assert ("judge was cut while thinking in 2 rows" in output) == bool(cut)
    assert "Judge: 4<" in engine.tokenizer.decode(list(engine.requests[-1].tokens))


def test_scratch_work_earns_nothing(path, engine):
    generates(engine, r"So \boxed{4}, and 4 " * 40)
    unmodified = dict(evaluator=dict(type="opencompass.datasets.Gsm8kEvaluator"))
    unmodified["pred_postprocessor"] = dict(type="opencompass.datasets.gsm8k_postprocess")
    thinker = model(path, chat_template_kwargs=QWQ, pred_postprocessor=STRIPPING)
    run([thinker], [quiz(unmodified), quiz(OURS, "ours")], "--debug")
    assert accuracy() == accuracy("ours") == score_of(runs.predictions_path("data")) == 0


def test_our_evaluator_finds_the_record_under_plain_opencompass(path, engine):
    generates(engine, r"So \boxed{4}, and 4 " * 40)
    runs.opencompass([model(path, chat_template_kwargs=QWQ)], [quiz(OURS)], mode="all")
    assert accuracy() == 0


# Granite's and Hunyuan's markers are known only from the model's files.
@pytest.mark.parametrize("name", sorted(OUTPUTS.keys() - {"granite", "hunyuan"}))
def test_each_format_is_graded_by_its_answer_and_named(path, engine, name):
    generates(engine, OUTPUTS[name].replace("3", r"\boxed{3}") + "4")
    thinking = dict(evaluator=dict(type="FinalAnswerEvaluator", thinking=True))
    run([model(path, max_out_len=200)], [quiz(EXACT), quiz(thinking, "ours")], "--debug")
    assert accuracy() == accuracy("ours") == 100
    assert runs.report()["datasets"]["data"]["thinking_format"] == name


def test_a_start_marker_alone_names_its_format(path, engine):
    generates(engine, "3[/THINK]4")
    template = dict(chat_template=template_ending("[THINK]"))
    options = dict(chat_template_kwargs=template, reasoning=dict(start_marker="[THINK]"))
    run([model(path, **options)], [quiz(EXACT)], "--debug")
    assert accuracy() == 100


@pytest.mark.parametrize("skip", [{}, dict(skip_special_tokens=True)])
def test_special_markers_survive_decoding_and_other_special_tokens_do_not(path, engine, skip):
    generates(engine, "<jupyter_start>3<jupyter_output>4<reponame>")
    run([model(path, reasoning=SPECIAL, generation_kwargs=skip)], [quiz(EXACT)], "--debug")
    assert column("data")[0] == ("34" if skip else "<jupyter_start>3<jupyter_output>4")
    assert accuracy() == 100


def test_a_budget_closes_harmony_on_its_final_channel(path, engine):
    def script(tokens):
        closed = "final" in engine.tokenizer.decode(list(tokens))
        return engine.tokenizer.encode(
            "4<|im_end|>" if closed else "<|channel|>analysis" + " a" * 99
        )

    engine.script = script
    [text] = VLLMFastChat(path, reasoning=dict(budget=9)).generate(["Hi"], 200)
    assert text.endswith("now.\n<|end|><|start|>assistant<|channel|>final<|message|>4")


def test_an_output_that_never_thinks_is_all_answer(path, engine):
    generates(engine, r"\boxed{4}")
    run([model(path)], [quiz(dict(evaluator=OURS["evaluator"] | dict(thinking=True)))], "--debug")
    assert accuracy() == 100 and column("data", "answer_start") == [0, 0]


STRIPS = [
    lambda text: text.split("</think>")[1].strip(),
    lambda text: "".join(re.findall(r"</think>\s*(.*)", text)),
    lambda text: text.partition("</think>")[2],
    lambda text: text.partition("</think>")[2] or "nothing",
]


@pytest.mark.parametrize("strip", STRIPS)
def test_a_config_that_strips_thinking_itself_is_not_harmed(path, engine, strip):
    TEXT_POSTPROCESSORS.register_module("own-strip", module=strip, force=True)
    generates(engine, "3</think>4", judge="B?</think>A")
    thinker = model(path, chat_template_kwargs=QWQ, pred_postprocessor=dict(type="own-strip"))
    gsm8k = dict(pred_postprocessor=dict(type="opencompass.datasets.gsm8k_postprocess"))
    run([thinker], [quiz(EXACT | gsm8k, "numbers"), judged(thinker)], "--debug")
    assert accuracy("numbers") == accuracy() == 100


def test_a_scoring_task_in_its_own_process(path, engine):
    generates(engine, "3</think>4")
    models, data = [model(path, chat_template_kwargs=QWQ)], quiz(EXACT)
    runs.opencompass(models, [data])
    runner = dict(type="opencompass.runners.LocalRunner", task=dict(type="OpenICLEvalTask"))
    own = dict(partitioner=dict(type="NaivePartitioner"), runner=runner)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("opencompass_fastvllm.plugin.score_runner.judges_of", lambda _: [True])
        assert run(models, [data], "-m", "eval", eval=own).exit_code == 0
    assert accuracy() == 100 and (RUN_DIR / "logs/eval/m/data.out").exists()


def as_the_first_release_left_it(drop=()):
    """With no record of the answers in any file, and without the markers in `drop`."""
    for file in RUN_DIR.rglob("*.json*"):
        text = re.sub(r',\s*"(answer_start|ending|thinking_format)": ?[^,}]+', "", file.read_text())
        if file.name != "report.json":
            file.write_text(re.sub("|".join(drop) or "^$", "", text))
    for file in RUN_DIR.rglob("*.origin"):
        file.write_text(file.read_text().replace("true", "false"))


def test_older_results_are_set_aside_and_scored_again(path, engine, logged):
    generates(engine, "4 " * 99)
    gsm8k = dict(pred_postprocessor=dict(type="opencompass.datasets.gsm8k_postprocess"))
    models = [model(path, chat_template_kwargs=QWQ, thinking_in_prediction=True)]
    data = quiz(EXACT | gsm8k)
    runs.opencompass(models, [data], mode="all")
    as_the_first_release_left_it()
    old, stored = results("data"), runs.predictions_path("data").read_bytes()
    run(models, [data], "--dry-run")
    assert accuracy() == 100
    for _ in range(2):
        assert run(models, [data], "--debug").exit_code == 0
    [kept] = RUN_DIR.glob("set_aside/*/results/m/data.json")
    assert accuracy() == 0 and json.loads(kept.read_bytes()) == old
    assert sum("scored again" in line for line in logged) == 1
    assert len(engine.requests) == 2 and runs.predictions_path("data").read_bytes() == stored


def test_outputs_whose_markers_were_dropped_are_generated_again(path, engine, logged):
    generates(engine, "<jupyter_start>3<jupyter_output>4")
    models = [model(path, reasoning=SPECIAL, thinking_in_prediction=True)]
    runs.opencompass(models, [quiz(EXACT)], mode="all")
    as_the_first_release_left_it(drop=[r"(?<=[\"3])<jupyter_\w+>(?=[34])"])
    assert column("data") == ["34", "34"]
    assert run(models, [quiz(EXACT)], "--debug").exit_code == 0
    assert accuracy() == 100 and len(engine.requests) == 4
    assert any("decoding dropped the markers" in line for line in logged)


def test_every_cut_row_is_at_stake(path, engine):
    generates(engine, " ".join(str(n * n) for n in range(99)))
    forced = dict(per_dataset=dict(forced=dict(budget=2, answer_tokens=3, closing_phrase="")))
    models = [model(path), model(path, abbr="t", chat_template_kwargs=QWQ, reasoning=forced)]
    output = run(models, [quiz(EXACT, "forced")], "--debug").stdout
    for abbr, reason in (("m", "length"), ("t", "budget")):
        entry = runs.report(abbr)["datasets"]["forced"]
        assert (entry["score_at_stake"], entry["cut"]) == (100, 2)
        assert column("forced", "finish_reason", abbr) == [reason] * 2
    assert len(re.findall(r"forced +accuracy +0.0 .* 2 +1 +2 +0", output)) == 2


def test_each_output_in_a_list_is_cut_to_its_answer(path, engine, monkeypatch):
    seen = []
    monkeypatch.setattr(
        "opencompass.datasets.MBPPPassKEvaluator.score",
        wraps(MBPPPassKEvaluator.score)(
            lambda self, predictions, references: seen.extend(predictions) or dict(accuracy=1)
        ),
    )
    generates(engine, "3</think>4")
    data = quiz(dict(evaluator=dict(type="opencompass.datasets.MBPPPassKEvaluator")))
    several = dict(generation_kwargs=dict(num_return_sequences=2), chat_template_kwargs=QWQ)
    run([model(path, **several)], [data], "--debug", "--no-sandbox")  # which lacks the patch
    assert seen == [["4", "4"]] * 2


def test_a_cascade_takes_no_verdicts_from_an_earlier_scoring(path, engine):
    generates(engine, "3</think>3", judge="</think>B")
    thinker = model(path, chat_template_kwargs=QWQ)
    data = judged(thinker)
    parts = dict(llm_evaluator=data["eval_cfg"]["evaluator"], rule_evaluator=OURS["evaluator"])
    data["eval_cfg"] = dict(evaluator=dict(type="CascadeEvaluator", parallel=False, **parts))
    run([thinker], [data], "--debug", "-m", "infer")
    earlier = RUN_DIR / "results/m/data_llm_judge_replica0.json"
    earlier.parent.mkdir(parents=True)
    earlier.write_text(json.dumps({str(row): dict(prediction="A") for row in range(2)}))
    result = run([thinker], [data], "--debug")
    assert result.exit_code == 0, result.stderr[-900:]
    assert accuracy() == 0


def test_a_bare_verdict_stands_beside_those_that_thought():
    rows = {
        str(row): dict(prediction=text) for row, text in enumerate(["Hm</think>A", "A", "A, hm"])
    }
    assert [answer and answer.text for answer in read_verdicts(rows, Path("x")).answers] == [
        "A",
        "A",
        None,
    ]


def test_thinking_that_nothing_opened_is_warned_of(path, engine, logged):
    generates(engine, r"\boxed{4}?</think>No idea")
    run([model(path)], [quiz(EXACT)], "--debug")
    assert any("2 outputs have </think> but never open" in line for line in logged)
    told = fastvllm("score", runs.predictions_path("data"), "--thinking", "--json").stdout
    assert json.loads(told)["scores"][0]["score"] == 0
