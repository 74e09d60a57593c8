import json
import random
from pathlib import Path

import pytest

from tests.plugin.test_runs import saying
from tests.support import runs
from tests.support.commands import fastvllm, run


def stock_file(name, right, questions=range(40), shuffled=False):
    rows = [
        dict(
            origin_prompt=[dict(role="HUMAN", prompt=f"Q{n}\n")] if shuffled else f"Q{n}",
            prediction=f"\\boxed{{{n + 1 if n in right else 0}}}",
            gold=str(n + 1),
        )
        for n in questions
    ]
    if shuffled:
        random.Random(0).shuffle(rows)
    Path(name).write_text(json.dumps(dict(enumerate(rows))))
    return name


def compared(*words):
    return json.loads(fastvllm("compare", *words, "--json").stdout)["comparisons"]


def test_stocks_files_are_paired_by_content():
    a, b = stock_file("a.json", range(10)), stock_file("b.json", range(2, 30), range(45), True)
    [row] = compared(a, b)
    expected = dict(a=25, b=70, difference=45, gained=20, lost=2, only_in_b=5, verdict="better")
    assert row.items() >= expected.items() and 0 < row["low"] < 45 < row["high"]
    said = fastvllm("compare", b, a, "-o", "flips.html").stdout
    assert "B is worse" in Path("flips.html").read_text()
    assert "5 questions only in A" in said and "B is worse" in said.splitlines()[-1]


def test_a_small_difference_says_what_it_would_take():
    said = fastvllm("compare", stock_file("a.json", range(10)), stock_file("b.json", range(11)))
    assert "cannot tell" in said.stdout and "repeats, or" in said.stdout


def test_two_models_of_a_run_are_compared_by_its_own_marks(path, engine):
    rows = [dict(question=f"say {n}", answer=engine.text(n)) for n in range(1, 21)]
    exact = dict(eval_cfg=dict(evaluator=dict(type="AccwithDetailsEvaluator")))
    models = [runs.model(path), runs.model(path, abbr="short", max_out_len=8)]
    run(models, [runs.dataset("data", rows, n=2) | exact, saying(1, abbr="other")], "--debug")
    row, _ = compared(runs.RUN_DIR)
    assert (row["a"], row["b"], row["lost"], row["repeats_a"], row["cut_b"]) == (100, 40, 12, 2, 65)
    assert row["settings"] == ["the output limit changed from 64 to 8"]
    assert compared(f"{runs.RUN_DIR}:m", runs.RUN_DIR / "predictions/short")[0] == row
    assert compared(*(runs.predictions_path("data", abbr) for abbr in ("m", "short"))) == [row]
    assert "Name one, as in" in fastvllm("compare", runs.RUN_DIR, runs.RUN_DIR).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["a.json", "b.json"], "Nothing can be compared"),
        (["a.json", "no.json"], "no.json does not exist"),
        (["a.json", "."], "holds no predictions"),
        (["a.json", "text.json"], "text.json:1 is not valid JSON"),
        (["a.json"], "not a run of two models"),
    ],
)
def test_what_cannot_be_compared_is_named(words, message):
    stock_file("a.json", [], range(3))
    stock_file("b.json", [], range(3, 6))
    Path("text.json").write_text("hello")
    assert message in fastvllm("compare", *words).stderr


@pytest.mark.parametrize(
    ("evaluator", "version", "is_named"),
    [
        ("opencompass_fastvllm.FinalAnswerEvaluator", 2, True),
        ("AccwithDetailsEvaluator", 2, False),
        ("AccwithDetailsEvaluator", 1, True),
    ],
)
def test_grades_from_different_versions_are_named(path, engine, evaluator, version, is_named):
    models = [runs.model(path), runs.model(path, abbr="old")]
    datasets = [saying(1, 4) | dict(eval_cfg=dict(evaluator=dict(type=evaluator)))]
    run(models, datasets, "--debug")
    file = runs.RUN_DIR / "results/old/data.json"
    stamp = dict(fastvllm=dict(scoring_version=version))
    file.write_text(json.dumps(json.loads(file.read_text()) | stamp))
    assert ("different rules" in fastvllm("compare", runs.RUN_DIR).output) is is_named
    run(models, datasets, "--debug")
    assert "different rules" not in fastvllm("compare", runs.RUN_DIR).output


def test_any_name_of_a_model_or_a_dataset_will_do(path, engine):
    models = [runs.model(path, abbr=f"org/{name}") for name in "ab"]
    run(models, [saying(1, 4, abbr="tmp_data")], "--debug")
    assert [row["name"] for row in compared(runs.RUN_DIR)] == ["tmp_data"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gb18030"])
def test_whatever_score_reads_can_be_compared(encoding):
    rows = [dict(prompt=f"Q{n}", text=rf"得\boxed{{{n + 1}}}", gold=n + 1) for n in range(40)]
    lines = (json.dumps(row, ensure_ascii=False) for row in rows * 2)
    Path("b.jsonl").write_text("\r\n".join(lines), encoding)
    [row] = compared(stock_file("a.json", range(10)), "b.jsonl")
    assert (row["a"], row["b"], row["questions"], row["repeats_b"]) == (25, 100, 40, 2)


def test_the_gate_fails_only_on_a_loss_that_the_interval_shows():
    a, b = stock_file("a.json", range(30)), stock_file("b.json", range(10))
    assert "worse, by 33.0 to 67.0" in fastvllm("compare", a, b).stdout
    cases = [(a, b, 0), (a, b, 32), (a, b, 34), (b, a, 0), (a, a, 0), (a, b, -1), (a, b, "nan")]
    said = [fastvllm("compare", *sides, "--json", "--fail-if-worse", n) for *sides, n in cases]
    assert [each.exit_code for each in said] == [3, 3, 0, 0, 0, 2, 2]
    assert json.loads(said[0].stdout)["comparisons"] and "at least 33" in said[0].stderr
    stopped = fastvllm("compare", a, stock_file("c.json", range(3), range(3)), "--fail-if-worse", 5)
    assert stopped.exit_code == 3 and "B lacks 37 of A's questions" in stopped.stderr


def test_a_missing_score_fails_the_gate(path, engine):
    models = [runs.model(path, abbr=name) for name in "ab"]
    run(models, [saying(1, 4, abbr="one"), saying(2, 3, abbr="two")], "--debug")
    assert fastvllm("compare", runs.RUN_DIR, "--fail-if-worse", 0).exit_code == 0
    (runs.RUN_DIR / "results/b/two.json").unlink()
    said = fastvllm("compare", runs.RUN_DIR, "--fail-if-worse", 100)
    assert said.exit_code == 3 and "B's two has no complete score" in said.stderr
