"""Under plain `opencompass`, the saved rows themselves keep the thinking from being scored."""

import json
import random
import shutil
from pathlib import Path

import pytest
from opencompass.openicl.icl_evaluator import AccwithDetailsEvaluator
from opencompass.registry import ICL_EVALUATORS, TEXT_POSTPROCESSORS

from opencompass_fastvllm.storage.rows import outputs_of, with_thinking_apart, with_whole_outputs
from tests.plugin.test_answers_only import (
    EXACT,
    OURS,
    QWQ,
    SPECIAL,
    STRIPPING,
    STRIPS,
    accuracy,
    generates,
    judged,
    quiz,
    score_of,
)
from tests.support import runs
from tests.support.commands import fastvllm, run
from tests.support.runs import RUN_DIR, column, model

GSM8K = EXACT | dict(pred_postprocessor=dict(type="opencompass.datasets.gsm8k_postprocess"))


def plain(path, datasets, **options):
    runs.opencompass([model(path, chat_template_kwargs=QWQ, **options)], datasets, mode="all")


def test_only_the_answer_is_scored_and_our_commands_see_the_whole_text(path, engine, logged):
    generates(engine, "Maybe 3</think>\n\n4")
    plain(path, [quiz(EXACT)])
    assert accuracy() == 100 and not any("thinking" in line for line in logged)
    row = runs.predictions("data")[0]
    assert (row["prediction"], row["thinking"]) == ("4", "Maybe 3</think>\n\n")
    assert row["prediction"][row["answer_start"] :] == "4"
    samples = json.loads(fastvllm("report", RUN_DIR, "--json").stdout)["samples"]
    assert [sample["output"] for sample in samples] == ["Maybe 3</think>\n\n4"] * 2
    file = runs.predictions_path("data")
    assert score_of(file) == 100
    audit = json.loads(fastvllm("audit", file, "--tokenizer", path, "--json").stdout)
    assert audit["rows"][0]["thinking_closed"] and audit["rows"][0]["thinking_tokens"] > 0


@pytest.mark.parametrize("stripping", [{}, dict(pred_postprocessor=STRIPPING)])
def test_thinking_that_never_ends_is_an_empty_prediction(path, engine, stripping):
    generates(engine, r"So \boxed{4}, and 4 " * 40)
    plain(path, [quiz(GSM8K), quiz(OURS, "ours")], **stripping)
    assert accuracy() == accuracy("ours") == score_of(runs.predictions_path("data")) == 0
    assert column("data") == ["", ""] and column("data", "answer_start") == [None, None]


def test_one_argument_restores_whole_rows(path, engine):
    generates(engine, "3</think>4")
    plain(path, [quiz(EXACT)], thinking_in_prediction=True)
    assert column("data") == ["3</think>4"] * 2 and "thinking" not in runs.predictions("data")[0]
    assert accuracy() == 0


def test_a_model_that_does_not_think_gets_no_new_key(path, engine):
    generates(engine, "4")
    runs.opencompass([model(path)], [quiz(EXACT)])
    assert "thinking" not in runs.predictions("data")[0]


@pytest.mark.parametrize(("verdict", "score"), [("A? No.</think>B", 0), ("B? No.</think>A", 100)])
def test_a_judges_thinking_is_no_verdict(path, engine, verdict, score):
    generates(engine, "Secret</think>4", judge=verdict)
    plain(path, [judged(model(path, chat_template_kwargs=QWQ))])
    assert accuracy() == score
    assert "Judge: 4<" in engine.tokenizer.decode(list(engine.requests[-1].tokens))


@pytest.mark.parametrize(("output", "score"), [("3</think>4", 100), ("4 " * 99, 0)])
@pytest.mark.parametrize("strip", STRIPS)
def test_a_postprocessor_that_strips_thinking_still_works(path, engine, strip, output, score):
    TEXT_POSTPROCESSORS.register_module("own-strip", module=strip, force=True)
    generates(engine, output)
    plain(path, [quiz(GSM8K)], pred_postprocessor=dict(type="own-strip"))
    assert accuracy() == score
    [sample, _] = json.loads(fastvllm("report", RUN_DIR, "--json").stdout)["samples"]
    assert output.startswith(sample["output"]) and sample["output"]


def test_a_postprocessor_gets_the_models_own_markers(path, engine):
    TEXT_POSTPROCESSORS.register_module(
        "own-strip", module=lambda text: text.split("<jupyter_output>")[1].strip(), force=True
    )
    generates(engine, "<jupyter_start>3<jupyter_output>4")
    thinker = model(path, reasoning=SPECIAL, pred_postprocessor=dict(type="own-strip"))
    runs.opencompass([thinker], [quiz(EXACT)], mode="all")
    assert accuracy() == 100


@ICL_EVALUATORS.register_module(force=True)
class StrippingEvaluator(AccwithDetailsEvaluator):
    def score(self, predictions, references, origin_prompt):
        answers = [text.partition("</think>")[2].strip() for text in predictions]
        return super().score(answers, references, origin_prompt)


def test_an_evaluator_that_strips_thinking_works_under_both_commands(path, engine):
    generates(engine, "3</think>4")
    own = dict(evaluator=dict(type="StrippingEvaluator"))
    plain(path, [quiz(own)])
    run([model(path, chat_template_kwargs=QWQ)], [quiz(own, "again")], "--debug")
    assert accuracy() == accuracy("again") == 100


def test_our_commands_score_such_rows_either_way_with_nothing_generated(path, engine):
    generates(engine, "3</think>4")
    plain(path, [quiz(EXACT)])
    for flags, score in ((["--keep-thinking"], 0), (["--keep-thinking"], 0), ([], 100)):
        run([model(path, chat_template_kwargs=QWQ)], [quiz(EXACT)], "--debug", *flags)
        assert accuracy() == score
    assert len(engine.requests) == 2 and len(list(RUN_DIR.glob("set_aside/*"))) == 2


def test_rows_that_our_command_only_generated_are_safe_for_plain_opencompass(path, engine):
    generates(engine, "3</think>4")
    run([model(path, chat_template_kwargs=QWQ)], [quiz(EXACT)], "--debug", "-m", "infer")
    plain(path, [quiz(EXACT)])
    assert accuracy() == 100 and len(engine.requests) == 2


def test_the_stored_example_opens_whole():
    shutil.copy(Path(__file__).parents[1] / "fixtures/thinking-apart.json", "rows.json")
    assert score_of("rows.json") == 50
    rows = json.loads(Path("rows.json").read_bytes()).values()
    assert [with_whole_outputs(row)["prediction"] for row in rows] == ["3?</think>\n\n4", "4, or"]


@pytest.mark.parametrize("seed", range(20))
def test_any_shape_of_row_comes_back_whole(seed):
    rng = random.Random(seed)

    def output():
        text = "".join(rng.choices("ab思\n", k=rng.randrange(6)))
        return text, rng.choice([None, rng.randint(0, len(text))])

    def several(make):
        return tuple(map(list, zip(*(make() for _ in range(rng.randint(1, 3))), strict=True)))

    def turn():
        text, start = output()
        return dict(user="Hi", assistant=text), start

    shapes = [output, lambda: several(output), lambda: several(turn)]
    prediction, start = rng.choice([*shapes, lambda: several(shapes[1])])()
    row = dict(prediction=prediction, answer_start=start, gold="4")
    before = rng.choice(["", "<think></think>"])
    apart = json.loads(json.dumps(with_thinking_apart(row, lambda answer: before)))
    assert with_whole_outputs(apart) == row
    for whole, saved in zip(outputs_of("", row), outputs_of("", apart), strict=True):
        answer = "" if whole.answer_start is None else whole.text[whole.answer_start :]
        assert saved.text == before + answer


OPENED = dict(type="opencompass_fastvllm.FinalAnswerEvaluator", thinking=True)
SHARDS = dict(
    partitioner=dict(type="NumWorkerPartitioner", num_worker=2, min_task_size=1),
    runner=dict(type="opencompass.runners.LocalRunner", task=dict(type="OpenICLInferTask")),
)


@pytest.mark.parametrize(("output", "score"), [("3</think>\n\n4\n", 100), ("4 " * 99, 0)])
@pytest.mark.parametrize("whole", [False, True])
def test_our_evaluator_knows_an_answer_however_it_arrives(path, engine, output, score, whole):
    generates(engine, output, judge="</think>B")
    thinker = model(path, chat_template_kwargs=QWQ, thinking_in_prediction=whole)
    judge = judged(thinker)["eval_cfg"]["evaluator"]
    cascade = dict(type="CascadeEvaluator", llm_evaluator=judge, rule_evaluator=OPENED)
    evaluators = dict(
        sharded=dict(evaluator=OPENED),
        stripped=dict(evaluator=OPENED, pred_postprocessor=STRIPPING),
        cascade=dict(evaluator=cascade | dict(parallel=False)),
    )
    if not whole:
        evaluators["extracted"] = GSM8K | dict(evaluator=OPENED)
    datasets = [quiz(eval_cfg, abbr) for abbr, eval_cfg in evaluators.items()]
    runs.opencompass([thinker], datasets, mode="all", infer=SHARDS)
    assert {abbr: accuracy(abbr) for abbr in evaluators} == dict.fromkeys(evaluators, score)
