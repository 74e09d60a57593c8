import json
import re
import shutil
from pathlib import Path

import pytest

from opencompass_fastvllm.plugin.judge import server as client
from opencompass_fastvllm.workflows.config.files import read_plain
from tests.support import runs
from tests.support.commands import fastvllm
from tests.support.judge_server import JudgeServer
from tests.support.weights import write_weights

ANSWERS = {
    "sum": (r"\boxed{4}", "4"),
    "capital": ("<think>secret plan</think>The City of Light {gold}", "Paris"),
    "author": ("the Bard", "Shakespeare"),
    "planet": ("Venus", "Mars"),
    "endless": ("<think>Blue, or", "blue"),
}
KEY = "sk-judge-0123456789"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(client, "FIRST_WAIT", 0.001)
    with JudgeServer() as judge:
        judge.reply = lambda text: "B" if "Venus" in text else "A"
        yield judge
        judge.shutdown()


@pytest.fixture
def answering(engine):
    def answer(prompt):
        if "grading expert" in prompt:
            engine.judged.append(prompt)
            return engine.tokenizer.encode(engine.verdict(prompt))
        return engine.tokenizer.encode(ANSWERS[re.search(r"Which (\w+)", prompt)[1]][0])

    engine.answer, engine.judged = answer, []
    engine.verdict = lambda prompt: "B" if "Venus" in prompt else "<think>B?</think>A"
    rows = (f"Which {name}?,{gold}\n" for name, (_, gold) in ANSWERS.items())
    Path("mine.csv").write_text("question,answer\n" + "".join(rows))
    return engine


def evaluated(path, *words, code=0):
    runs.wait_for_a_new_second()
    result = fastvllm("eval", path, "mine.csv", *words, "--debug", "--json")
    assert result.exit_code == code, result.stderr
    return json.loads(result.stdout)["scores"][0], result.stderr


def samples():
    return json.loads(fastvllm("report", "outputs/eval", "--json").stdout)["samples"]


def test_a_server_judges_what_the_rules_reject_and_only_once(path, answering, server, monkeypatch):
    monkeypatch.setenv("OC_JUDGE_API_KEY", KEY)
    flags = ["--judge-server", server.url, "--repeats", "2", "--temperature", "1"]
    score, _ = evaluated(path, *flags)
    assert (score["score"], score["repeats"], score["ungraded"]) == (60, 2, 0)
    assert score["low"] < 60 < score["high"]
    assert len(server.asked) == 3 and server.keys == {f"Bearer {KEY}"}
    [capital] = [text for text in server.asked if "capital" in text]
    assert "grading expert" in capital and "\nThe City of Light {gold}\n" in capital
    assert "\nParis\n" in capital and "secret plan" not in capital
    assert [row["verdict"] for row in samples()[::2]] == [None, "A", "A", "B", None]

    generated = len(answering.requests)
    Path("prompt.txt").write_text(r"Is {prediction} {gold}, as in \boxed{x}?")
    for asked, change in (
        (3, []),
        (6, ["--judge", "another"]),
        (9, ["--judge-prompt", "@prompt.txt"]),
        (9, []),
    ):
        assert evaluated(path, *flags, *change, "-r")[0]["score"] == 60
        assert (len(server.asked), len(answering.requests)) == (asked, generated)
    assert r"Is Venus Mars, as in \boxed{x}?" in server.asked
    assert evaluated(path, *flags[2:], "-r")[0]["score"] == 20
    assert not any(
        KEY.encode() in f.read_bytes() for f in Path("outputs").rglob("*") if f.is_file()
    )


def test_a_row_with_no_verdict_is_named_and_tried_again(path, answering, server, monkeypatch):
    monkeypatch.setenv("OC_JUDGE_API_KEY", KEY)
    good = server.reply
    bad = {"capital": "Both seem plausible.", "author": (500, {"error": f"no luck for {KEY}"})}
    server.reply = lambda text: next((bad[name] for name in bad if name in text), "B")
    score, printed = evaluated(path, "--judge-server", server.url, code=1)
    assert (score["score"], score["ungraded"], score["ungraded_rows"]) == (20, 2, [1, 2])
    assert "20.0 (2 ungraded)" in printed and "no grade for rows 1, 2" in printed
    assert KEY not in printed + json.dumps(score)
    found = samples()
    assert [row["correct"] for row in found] == [True, None, None, False, False]
    assert found[1]["verdict"] == bad["capital"] and "500" in found[2]["grading_error"]
    [run] = Path("outputs/eval").iterdir()
    assert "has no grade for 2 of its samples" in fastvllm("compare", run, run).stdout

    server.reply, server.asked[:] = good, []
    again = fastvllm("run", run / "config.py", "-r", "--debug")
    assert again.exit_code == 0 and " 60.0 " in again.stdout and len(server.asked) == 2


def test_a_local_judge_starts_after_generation_and_loads_once(path, answering):
    shutil.copytree(path, "judge")
    Path("more.csv").write_text("question,answer\nWhich author now?,Marlowe\n")
    answering.verdict, good = lambda prompt: "Hmm" if "Bard" in prompt else "A", answering.verdict
    score, _ = evaluated(path, "more.csv", "--judge", "judge", "--max-tokens", "99", code=1)
    assert (score["score"], score["ungraded_rows"]) == (60, [2])
    assert [Path(spec.path).name for spec in answering.specs] == ["model", "judge"]
    assert all(replica.closed for replica in answering.replicas)
    config = read_plain(str(next(Path("outputs/eval").glob("*/config.py"))))
    assert config["datasets"][0]["eval_cfg"]["evaluator"]["judge_cfg"]["path"].endswith("judge")

    answering.verdict, answering.judged[:] = good, []
    flags = ["more.csv", "--judge", "judge", "--max-tokens", "99", "-r"]
    assert evaluated(path, *flags)[0]["score"] == 80
    assert len(answering.judged) == 2
    write_weights(Path("judge/model.safetensors"), 7)
    assert evaluated(path, *flags)[0]["score"] == 60


def test_a_local_judge_gets_every_gpu(path, answering, install_gpus, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    install_gpus("NVIDIA L20", 46068, [0, 0])
    shutil.copytree(path, "judge")
    assert evaluated(path, "--judge", "judge")[0]["score"] == 60
    pairs = zip(answering.specs, answering.environments, strict=True)
    devices = [env["CUDA_VISIBLE_DEVICES"] for spec, env in pairs if spec.path.endswith("judge")]
    assert len(set(devices)) == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--judge-prompt", "{prediction}"], "needs a judge"),
        (["--judge-server", "URL", "--judge-prompt", "Is {gold} right?"], "Put {prediction} in it"),
        (["--judge-server", "URL", "--judge-prompt", "{prediction} {glod}"], "has {glod}"),
        (["--judge-server", f"http://me:{KEY}@127.0.0.1:1"], "Put the key in OC_JUDGE_API_KEY"),
        (["--judge", "./nowhere"], "nowhere"),
    ],
)
def test_a_bad_judge_is_refused_before_generation(path, answering, server, flags, message):
    words = [server.url if word == "URL" else word for word in flags]
    result = fastvllm("eval", path, "mine.csv", *words, "--debug")
    assert result.exit_code == 1 and message in result.stderr and KEY not in result.output
    assert not answering.specs


def test_a_judged_run_is_not_told_to_score_by_stricter_rules(path, answering, server):
    Path("mine.csv").write_text("question,answer\nWhich planet?,Venus\n")
    assert "--strict" in evaluated(path)[1]
    assert "--strict" not in evaluated(path, "--judge-server", server.url)[1]


def test_a_rubric_needs_no_gold(path, answering, server):
    Path("mine.csv").write_text("question,rubric\nWhich planet?,red\nWhich author?,English\n")
    flags = ["--judge-server", server.url, "--judge-prompt", "Is {prediction} {rubric}?"]
    assert evaluated(path, *flags)[0]["score"] == 50
    assert sorted(server.asked) == ["Is Venus red?", "Is the Bard English?"]
