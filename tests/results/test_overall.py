"""Benchmarks with a dataset for each subject, and rounding."""

import json
import runpy
from pathlib import Path

import opencompass
import pytest

from opencompass_fastvllm.results.subjects import BENCHMARKS, whole_benchmarks
from tests.cli.test_compare import compared, stock_file
from tests.support.commands import fastvllm

GROUPS = Path(opencompass.__file__).parent / "configs/summarizers/groups"


def subjects_of(benchmark):
    group = benchmark.replace("mmlu-pro", "mmlu_pro")
    file = group.removesuffix("-test")
    groups = runpy.run_path(GROUPS / f"{file}.py")[f"{file}_summary_groups"]
    return next(found["subsets"] for found in groups if found["name"] == group)


@pytest.mark.parametrize("benchmark", BENCHMARKS, ids=lambda benchmark: benchmark.name)
def test_the_subjects_are_those_of_opencompass_summary(benchmark):
    names = subjects_of(benchmark.name)
    assert [found for found, _ in whole_benchmarks(["gsm8k", *names])] == [benchmark]
    assert not list(whole_benchmarks(names[1:]))


def save_run(folder, benchmark, right_in_first):
    """The first subject has ten questions. Each other has one, which is answered wrongly."""
    files = []
    for number, name in enumerate(subjects_of(benchmark)):
        questions = [100 + number] if number else range(10)
        for kind in ("predictions", "results"):
            Path(folder, kind, "m").mkdir(parents=True, exist_ok=True)
        right = range(right_in_first)
        files.append(stock_file(f"{folder}/predictions/m/{name}.json", right, questions))
        details = [dict(example_abbr=str(n), correct=[n in right]) for n in questions]
        results = dict(accuracy=0 if number else 10 * right_in_first, details=details)
        Path(folder, "results/m", f"{name}.json").write_text(json.dumps(results))
    return files


@pytest.mark.parametrize(
    ("benchmark", "expected", "questions"), [("mmlu-pro", 1000 / 23, 23), ("ceval", 100 / 52, 61)]
)
def test_score_and_compare_give_the_same_overall_score(benchmark, expected, questions):
    files, _ = save_run("a", benchmark, 10), save_run("b", benchmark, 0)
    overall = json.loads(fastvllm("score", *files, "--json").stdout)["scores"][-1]
    assert (overall["name"], overall["questions"]) == (benchmark, questions)
    assert overall["low"] < overall["score"] == round(expected, 2) < overall["high"]
    row = compared("a", "b")[-1]
    assert (row["name"], row["a"], row["b"]) == (benchmark, overall["score"], 0)
    assert row["difference"] == -overall["score"]


def test_a_figure_is_rounded_once():
    file = stock_file("a.json", range(12), range(47))  # its interval starts at 15.253
    assert "15.3 to 39.5" in fastvllm("score", file).stdout
    assert json.loads(fastvllm("score", file, "--json").stdout)["scores"][0]["low"] == 15.25
