"""Each output is graded against the row that was asked, and a row's outputs are repeats."""

import json
from pathlib import Path

import pytest
from opencompass.openicl.icl_evaluator import BaseEvaluator

from opencompass_fastvllm.errors import ConfigError
from tests.plugin.test_answers_only import EXACT, OURS, judged
from tests.support import runs
from tests.support.commands import fastvllm, run
from tests.support.runs import model, results

ROWS = [dict(question=f"Repeat {digit}", answer=digit) for digit in "321"]
EDITS = {
    "sorted": lambda file: write(file, ROWS[::-1]),
    "shortened": lambda file: write(file, ROWS[1:]),
    "deleted": lambda file: file.unlink(missing_ok=True),
}


def write(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))


def edit_while_generating(engine, edit, box="{}"):
    def answer(prompt):
        EDITS[edit](Path("data.jsonl"))
        if "Judge" in prompt:
            asked, answered = prompt.rpartition("Judge: Repeat ")[2][:3].split()
            return engine.tokenizer.encode("A" if asked == answered else "B")
        return engine.tokenizer.encode(box.format(prompt.rpartition("Repeat ")[2][0]))

    engine.answer = answer


@pytest.mark.parametrize("edit", EDITS)
def test_eval_grades_the_rows_that_were_asked(path, engine, edit):
    write(Path("data.jsonl"), ROWS)
    edit_while_generating(engine, edit, r"\boxed{{{}}}")
    result = fastvllm("eval", path, "data.jsonl", "--limit", "2", "--debug", "--json")
    assert [row["score"] for row in json.loads(result.stdout)["scores"]] == [100]


@pytest.mark.parametrize("flags", [[], ["--keep-thinking"]])
def test_an_opencompass_dataset_and_its_judge_get_the_rows_that_were_asked(path, engine, flags):
    eval_cfg = judged(model(path))["eval_cfg"]
    eval_cfg["evaluator"]["prompt_template"]["template"] = "Judge: {question} {prediction}"
    edit_while_generating(engine, "sorted")
    data = runs.dataset("data", ROWS, n=2)
    exact = data | dict(abbr="exact", eval_cfg=EXACT)
    for dataset in (data | dict(eval_cfg=eval_cfg), exact):
        write(Path("data.jsonl"), ROWS)
        assert run([model(path)], [dataset], "--debug", *flags).exit_code == 0
        assert results(dataset["abbr"])["accuracy (2 runs average)"] == 100


def test_shards_are_joined_with_no_warning_of_changed_data(path, engine, logged):
    data = runs.dataset("data", [f"say {row}" for row in range(16)], n=2)
    runner = dict(type="opencompass.runners.LocalRunner", task=dict(type="OpenICLInferTask"))
    infer = dict(partitioner=dict(type="NumWorkerPartitioner", num_worker=2), runner=runner)
    scoring = dict(partitioner=dict(type="NaivePartitioner"), runner=dict(runner))
    scoring["runner"]["task"] = dict(type="opencompass_fastvllm.AnswerEvalTask")
    runs.opencompass([model(path)], [data], mode="all", infer=infer, eval=scoring)
    assert runs.predictions_path("data_1").with_suffix(".arrow").exists()
    assert len(results("data")["details"]) == 16 and "changed" not in "".join(logged)


def test_another_models_predictions_are_refused_if_rows_moved_but_not_if_a_label_was_fixed():
    models = [dict(type="tests.support.echo.Teller", abbr="m", path="x", batch_size=2)]
    rows = [dict(question="say 1", answer="wrong"), dict(question="say 2", answer="0 ")]
    data = runs.dataset("data", rows) | dict(eval_cfg=EXACT)
    runs.opencompass(models, [data])
    write(Path("data.jsonl"), rows[::-1])
    result = run(models, [data], "--debug")
    assert result.exit_code == 1 and "data changed after" in result.output
    assert not list(runs.RUN_DIR.glob("results/m/*.json"))
    write(Path("data.jsonl"), [rows[0] | dict(answer="0"), rows[1]])
    assert run(models, [data], "--debug").exit_code == 0
    assert results("data")["details"][0]["is_correct"] == [True]


class OneText(BaseEvaluator):
    def score(self, predictions, references):
        grades = [text == gold for text, gold in zip(predictions, references, strict=True)]
        details = [dict(correct=grade) for grade in grades]
        return dict(accuracy=100 * sum(grades) / len(grades), details=details)


class AnyOfAList(BaseEvaluator):
    def score(self, predictions, references):
        pairs = zip(predictions, references, strict=True)
        return dict(hits=sum(text == gold for texts, gold in pairs for text in texts))


class Contains(BaseEvaluator):
    def score(self, predictions, references):
        pairs = zip(predictions, references, strict=True)
        return dict(hits=sum(gold in given for given, gold in pairs))


class ContainsInAList(Contains):
    takes_lists = True


def own(evaluator):
    return dict(evaluator=dict(type=f"{__name__}.{evaluator.__name__}"))


def store_outputs(path, datasets, outputs):
    """Generate three outputs a row, and then replace their texts."""
    models = [model(path, generation_kwargs=dict(num_return_sequences=3, temperature=1))]
    runs.opencompass(models, datasets)
    for dataset in datasets:
        file = runs.predictions_path(dataset["abbr"])
        rows = json.loads(file.read_bytes())
        for row, texts in zip(rows.values(), outputs, strict=True):
            row["prediction"] = [rf"\boxed{{{text}}}" for text in texts]
        file.write_text(json.dumps(rows))
    return models


def two_questions(abbr, eval_cfg, **extra):
    rows = [dict(question=f"{abbr} {gold}", answer=rf"\boxed{{{gold}}}") for gold in "12"]
    return runs.dataset(abbr, rows, **extra) | dict(eval_cfg=eval_cfg)


def test_each_of_a_rows_outputs_is_scored_as_a_repeat(path, engine):
    evaluators = dict(exact=EXACT, ours=OURS, own=own(OneText))
    datasets = [two_questions(abbr, eval_cfg, n=2) for abbr, eval_cfg in evaluators.items()]
    models = store_outputs(path, datasets, ["110", "222", "000", "202"])

    def check(abbr):
        assert results(abbr)["accuracy (6 runs average)"] == pytest.approx(100 * 7 / 12)
        key = "is_correct" if abbr == "exact" else "correct"
        grades = [list(map(int, row[key])) for row in results(abbr)["details"]]
        assert grades == [[1, 0, 1, 0, 0, 0], [1, 1, 1, 0, 1, 1]]

    assert run(models, datasets, "--debug").exit_code == 0
    for abbr in evaluators:
        check(abbr)
    (runs.RUN_DIR / "results/m/ours.json").unlink()
    runs.opencompass(models, datasets[1:2], mode="eval")
    check("ours")


def test_an_evaluator_of_lists_gets_lists_and_an_unclear_one_is_refused(path, engine):
    evaluators = dict(any=AnyOfAList, declared=ContainsInAList, unclear=Contains)
    datasets = [two_questions(abbr, own(kind)) for abbr, kind in evaluators.items()]
    result = run(store_outputs(path, datasets, ["110", "020"]), datasets, "--debug")
    assert (results("any")["hits"], results("declared")["hits"]) == (3, 2)
    assert result.exit_code == 1 and "takes_lists" in result.output
    assert not (runs.RUN_DIR / "results/m/unclear.json").exists()


def test_plain_opencompass_generates_no_lists_that_it_would_score_as_zero(path, engine):
    models = [model(path, generation_kwargs=dict(num_return_sequences=3, temperature=1))]
    with pytest.raises(ConfigError, match="put n=3 on the dataset"):
        runs.opencompass(models, [two_questions("exact", EXACT)], mode="all")
    assert not engine.requests
    runs.opencompass(models, [two_questions("ours", OURS)], mode="all")
    assert run(models, [two_questions("exact", EXACT)], "--debug").exit_code == 0
    assert len(engine.requests) == 12
