import json
import os
import shutil
from pathlib import Path

import psutil
import pytest

from opencompass_fastvllm import evaluate
from opencompass_fastvllm.workflows.evaluation.tasks import split_models
from tests.support import runs
from tests.support.commands import fastvllm
from tests.support.fake_server import FakeServer
from tests.workflows.test_secrets import SECRET, leaks


@pytest.fixture
def two(path, engine):
    """A greedy checkpoint and a sampled one, in folders of the same name."""
    engine.answer = lambda prompt: engine.tokenizer.encode(r"\boxed{4}")
    Path("mine.csv").write_text("question,answer\n2+2?,4\n2+3?,5\n")
    for folder in ("a/final", "b/final"):
        shutil.copytree(path, folder)
    Path("b/final/generation_config.json").write_text('{"do_sample": true, "temperature": 0.7}')
    return "a/final", "b/final"


def evaluated(*words):
    runs.wait_for_a_new_second()
    return fastvllm("eval", *words, "--debug")


def test_each_model_has_its_own_sampling_and_repeats_and_one_can_be_added(two, engine):
    dataset = runs.dataset("data", ["1+3?", "0+4?"], n=3)
    dataset["eval_cfg"] = dict(evaluator=dict(type="opencompass_fastvllm.FinalAnswerEvaluator"))
    Path("task.py").write_text(f"datasets = [{dataset!r}]")
    words = [two[0], "--enforce-eager", two[1], "task.py", "mine.csv"]
    result = evaluated(*words, "--json", "--fail-under", "50")
    assert result.exit_code == 0, result.stderr
    rows = json.loads(result.stdout)["scores"]
    assert [(row["model"], row["name"], row["score"], row["repeats"]) for row in rows] == [
        ("a_final", "data", 100, 1), ("a_final", "mine", 50, 1),
        ("b_final", "data", 100, 3), ("b_final", "mine", 50, 1),
    ]  # fmt: skip
    temperatures = [request.sampling["temperature"] for request in engine.requests]
    assert temperatures == [0] * 4 + [0.7] * 8
    assert "the number of repeats: 1 for a_final; 3 for b_final" in result.stderr
    assert fastvllm("report", "outputs/eval", "--table", "text").stdout in result.stderr

    third = shutil.copytree(two[0], "third")
    again = evaluated(third, *words, "-r", "--fail-under", "50.1")
    assert again.exit_code == 3 and "third scored 50 on mine" in again.stderr
    assert len(engine.requests) == 16 and "on data." not in again.stderr


def test_evaluate_gives_each_model_its_server_and_leaves_no_secret_or_process(
    two, engine, monkeypatch, capfd
):
    """The one test of `evaluate()` with all its processes, each of which is slow to start."""
    scripts = [lambda _, n=n: [*engine.tokenizer.encode(rf"\boxed{{{n}}}"), 2] for n in (4, 9)]
    servers = [FakeServer(s, str(Path(m).absolute())) for s, m in zip(scripts, two, strict=True)]
    urls = [server.url for server in reversed(servers)]
    servers[0].key = servers[1].key = f"{SECRET}-server"
    monkeypatch.setenv("VLLM_API_KEY", servers[0].key)
    env, files, children = dict(os.environ), set(Path().iterdir()), psutil.Process().children()
    options = dict(server=urls, hf_token=SECRET, work_dir="runs", fail_under=0)
    try:
        result = evaluate(list(two), "mine.csv", **options)
        assert dict(os.environ) == env and set(Path().iterdir()) - files == {Path("runs")}
        assert set(psutil.Process().children()) <= set(children)
        assert leaks(*capfd.readouterr()) == []
        refused = evaluated(*two, "mine.csv", "--server", urls[0])
    finally:
        for server in servers:
            server.stop()
    assert [(score.model, score.score) for score in result.scores] == [
        ("a_final", 50), ("b_final", 0),
    ]  # fmt: skip
    assert [sample.extracted for sample in result.models["b_final"].samples] == ["9", "9"]
    assert "| b\\_final | **0.0** [0.0, 65.8] † |" in result.table("markdown")
    assert "Give a --server for each model" in refused.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("a/final ./a/final mine.csv", "have the same name"),
        ("a/final ./c mine.csv", "./c does not exist"),
        ("a/final mine.csv b/final", "put it before the first task"),
        ("a/final b/final", "put it before the first task"),
        ("a/final b/final mine.csv --lora a/final", "--lora fits only one model"),
        ("a/final mine.csv --fail-under nan", "--fail-under takes a score"),
    ],
)
def test_what_cannot_work_is_named(two, words, message):
    result = evaluated(*words.split())
    assert result.exit_code == 1 and message in result.stderr


@pytest.mark.parametrize("task", ["gsm8k", "gsm8", "data/missing.csv", "hf:a/b", "configs/mine.py"])
def test_a_task_or_its_typo_is_never_taken_for_a_model(task):
    Path("gsm8k").mkdir()
    assert split_models(["a", "org/b", task, "math500"]) == (["a", "org/b"], [task, "math500"])
