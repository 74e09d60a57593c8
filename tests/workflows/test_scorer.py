import json
import re
from pathlib import Path

import pytest
from scipy import stats

from opencompass_fastvllm.plugin.scorer.evaluator import ScorerEvaluator
from tests.support import runs
from tests.support.commands import fastvllm

NUMBERS = [1, 2, 3, 4, 5, 9]


@pytest.fixture
def answering(engine):
    def answer(prompt):
        return engine.tokenizer.encode(f"<think>0</think>{re.search('Say (.)', prompt)[1]}")

    engine.answer = answer
    Path("mine.csv").write_text("question,answer\n" + "".join(f"Say {n}.,3\n" for n in NUMBERS))
    return engine


def evaluated(path, source, *words, code=0):
    Path("reward.py").write_text(source)
    runs.wait_for_a_new_second()
    flags = ["--scorer", "reward.py:f", "--debug", "--json"]
    result = fastvllm("eval", path, "mine.csv", *flags, *words)
    assert result.exit_code == code, result.stderr
    return result.stdout and json.loads(result.stdout)["scores"][0], result.stderr


def test_numbers_get_a_mean_with_an_interval_and_pair(path, answering):
    Path("shift.py").write_text("BY = 0\n")
    source = "from shift import BY\ndef f(answer, *_): return BY + int(answer)"
    score, printed = evaluated(path, source, "-w", "a")
    low, high = stats.t.interval(0.95, 5, 4, stats.sem(NUMBERS))
    assert (score["metric"], score["score"]) == ("reward", 4)
    assert (score["low"], score["high"]) == pytest.approx((low, high), abs=1e-5)
    assert f"4.000  {low:.3f} to {high:.3f}" in re.sub("  +", "  ", printed)
    rows = json.loads(fastvllm("report", "a", "--json").stdout)["samples"]
    assert [(row["reward"], row["correct"]) for row in rows] == [(n, None) for n in NUMBERS]
    assert fastvllm("report", "a").exit_code == 0

    evaluated(path, source, "-w", "b")
    generated = len(answering.requests)
    Path("shift.py").write_text("BY = 2\n")
    score, printed = evaluated(path, source, "-w", "b", "-r")
    assert (score["score"], len(answering.requests)) == (6, generated)
    sides = [next(Path(name).iterdir()) for name in "ab"]
    [found] = json.loads(fastvllm("compare", *sides, "--json").stdout)["comparisons"]
    assert (found["a"], found["b"], found["difference"]) == (4, 6, 2)
    assert (found["verdict"], found["gained"], found["unit"]) == ("better", 6, "reward")
    assert 0 < found["low"] < 2 < found["high"]


def test_a_row_on_which_it_fails_costs_only_itself_and_is_tried_again(path, answering):
    source = (
        "import os\ndef f(answer, gold, row):\n"
        "    if os.path.exists('broken'):\n"
        "        if answer == '2': raise KeyError('two')\n"
        "        if answer == '4': os._exit(1)\n"
        "    return answer != '9'\n"
    )
    Path("broken").touch()
    score, printed = evaluated(path, source, code=1)
    assert (score["metric"], score["score"], score["ungraded_rows"]) == ("accuracy", 50, [1, 3])
    assert "KeyError at reward.py:4" in printed and "crashed" in printed
    Path("broken").unlink()
    assert evaluated(path, source, "-r")[0]["score"] == 83.33


def test_verls_signature_gets_the_whole_output(path, answering):
    source = (
        "def f(data_source, solution_str, ground_truth, extra_info=None):\n"
        "    return {'score': float(solution_str == '<think>0</think>' + ground_truth)}"
    )
    assert evaluated(path, source)[0]["score"] == pytest.approx(1 / 6, abs=1e-6)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import nowhere", "ModuleNotFoundError at reward.py:1"),
        ("def g(): pass", "no function 'f'. It has g"),
        ("def f(answer, gold, row): return row['typo']", "KeyError"),
        ("def f(answer, gold, row): return 'yes'", "it returned 'yes'"),
    ],
)
def test_it_is_tried_before_the_weights_load(path, answering, source, message):
    assert message in evaluated(path, source, code=1)[1]
    assert not answering.specs


def graded(source, answers, **options):
    Path("reward.py").write_text(source)
    rows = [{"data_source": "s", "extra_info": {"n": 7}}] * len(answers)
    found = ScorerEvaluator("reward.py", **options).score(answers, ["g"] * len(answers), rows)
    return found["details"]


@pytest.mark.parametrize(
    "function",
    [
        "def compute_score(a, g, r): return (a, g, r['data_source']) == ('a', 'g', 's')",
        "def compute_score(a, g): return (a, g) == ('a', 'g')",
        "def compute_score(a, g, use_boxed=True): return use_boxed is True",
        "def compute_score(solution_str, ground_truth, method='x'): return ground_truth + method == 'gx'",  # noqa: E501
        "def compute_score(data_source, s, g, e): return (data_source, s, e['n']) == ('s', 'a', 7)",
        "def compute_score(**given): return given['extra_info'] == {'n': 7}",
        "async def compute_score(a, g, r): return __import__('numpy').bool_(True)",
    ],
)
def test_each_signature_gets_its_own_arguments(function):
    assert graded(function, ["a"]) == [{"correct": True, "grading_error": None}]


def test_a_hang_or_a_nan_never_raises_the_mean():
    source = "def compute_score(a, g):\n    while a == 'hang': pass\n    return float(a)"
    details = graded(source, ["-1", "hang", "nan", "-3"], timeout=1)
    assert [detail["reward"] for detail in details] == [-1, -3, -3, -3]
    assert [bool(detail["grading_error"]) for detail in details] == [False, True, True, False]


def test_a_file_needs_no_gold_and_its_groups_get_rewards(path, answering):
    Path("mine.csv").write_text("question,bonus\nSay 1.,10\nSay 2.,10\nSay 3.,20\n")
    source = "def f(answer, gold, row): return int(answer) + int(row['bonus']) + len(gold)"
    evaluated(path, source, "--group-by", "bonus")
    scores = json.loads(fastvllm("report", "outputs/eval", "--json").stdout)["scores"]
    assert [score["score"] for score in scores] == pytest.approx([46 / 3, 11.5, 23])


def test_verls_ground_truth_arrives_as_the_file_has_it(path, answering):
    truth = {"target": 3, "numbers": [1, 2]}
    row = {"prompt": [{"role": "user", "content": "Say 3."}], "data_source": "countdown"}
    Path("verl.jsonl").write_text(json.dumps(row | {"reward_model": {"ground_truth": truth}}))
    Path("reward.py").write_text(
        "def compute_score(data_source, solution_str, ground_truth):\n"
        f"    return (data_source, ground_truth) == ('countdown', {truth})"
    )
    result = fastvllm("eval", path, "verl.jsonl", "--scorer", "reward.py", "--debug", "--json")
    assert json.loads(result.stdout)["scores"][0]["score"] == 100, result.stderr


def test_a_scorer_added_later_keeps_the_predictions(path, answering):
    assert fastvllm("eval", path, "mine.csv", "--debug").exit_code == 0
    assert evaluated(path, "def f(*_): return True", "-r")[0]["score"] == 100
    assert len(answering.requests) == len(NUMBERS)


@pytest.mark.parametrize("task", ["gsm8k", "gsm8k_0shot_v2_gen_a58960"])
def test_a_benchmarks_gold_is_its_final_answer(path, engine, public_data, task):
    engine.answer = lambda _: engine.tokenizer.encode("18")
    Path("reward.py").write_text(
        "def compute_score(solution_str, ground_truth): return solution_str == ground_truth"
    )
    flags = ["--limit", "2", "--scorer", "reward.py", "--debug", "--json"]
    assert json.loads(fastvllm("eval", path, task, *flags).stdout)["scores"][0]["score"] == 50


def test_a_group_whose_rewards_happen_to_be_0_and_1_gets_students_interval(path, answering):
    Path("mine.csv").write_text("question,answer,topic\nSay 0.,3,a\nSay 1.,3,a\nSay 5.,3,b\n")
    Path("reward.py").write_text("def compute_score(answer, gold): return int(answer)")
    flags = ["--scorer", "reward.py", "--group-by", "topic", "--debug", "--json"]
    group = json.loads(fastvllm("eval", path, "mine.csv", *flags).stdout)["scores"][1]
    assert (group["low"], group["high"]) == pytest.approx(stats.t.interval(0.95, 1, 0.5, 0.5))
