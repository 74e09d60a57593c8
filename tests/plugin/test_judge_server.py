import subprocess
import sys
import time
from email.utils import formatdate
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.plugin.judge import server as client
from opencompass_fastvllm.plugin.judge.replies import Case, read_verdict
from opencompass_fastvllm.storage.verdicts import Verdict, VerdictFile
from tests.support.judge_server import JudgeServer

KEY = "sk-judge-0123456789"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(client, "FIRST_WAIT", 0.001)
    with JudgeServer() as judge:
        yield judge
        judge.shutdown()


def ask(server, count, **options):
    cases = {str(n): Case([{"role": "user", "content": str(n)}], 0) for n in range(count)}
    found = {}
    judge = client.ServedJudge({"path": "judge", "openai_api_base": server.url, **options})
    judge.ask(cases, found.__setitem__)
    return [found[key] for key in cases]


@pytest.mark.parametrize(
    ("correct", "replies"),
    [
        (
            True,
            ["A", " **A**.", "A: CORRECT", "correct", r"\boxed{A}", "But so.\nVerdict: A", "正确"],
        ),
        (
            False,
            ["B", "INCORRECT", "Answer: B", "B. A year is off.", "(B) INCORRECT", "不正确"],
        ),
        (None, ["", "C", "A cat", "A or B", "A: INCORRECT", "A: CORRECT\nB: INCORRECT", "Bad"]),
        (None, ["The correct answer is A", "Not correct", "A. The answer is incorrect."]),
    ],
)
def test_only_a_verdict_that_stands_by_itself_is_read(correct, replies):
    assert [read_verdict(reply).correct for reply in replies] == [correct] * len(replies)


@given(st.text())
def test_a_reply_has_a_verdict_or_an_error(reply):
    verdict = read_verdict(f"{reply}\nB")
    assert verdict.correct is not True and (verdict.correct is None) == bool(verdict.error)


@pytest.mark.parametrize("as_date", [False, True])
def test_nothing_is_sent_before_retry_after(server, as_date):
    wait = formatdate(time.time() + 1.9, usegmt=True) if as_date else "0.3"
    server.reply = lambda _: "A" if server.asked[1:] else (429, {}, {"Retry-After": wait})
    assert [verdict.correct for verdict in ask(server, 3, max_workers=1)] == [True] * 3
    assert len(server.asked) == 4 and server.times[1] - server.times[0] >= 0.3


def test_a_flaky_server_gives_every_verdict(server):
    faults = [(429, {}), (503, {}), None, (200, {"error": "busy"})]
    server.reply = lambda text: "B" if server.asked.count(text) > 1 else faults[int(text) % 4]
    assert ask(server, 24) == [Verdict(False, "B")] * 24


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        ((429, {"error": "no quota"}), "no quota"),
        ((429, {}, {"Retry-After": "86400"}), "a wait of 86400 s"),
        ((401, {"error": f"bad key {KEY[:12]}"}), "another key in OC_JUDGE_API_KEY"),
        ((500, {}), "500"),
    ],
)
def test_a_server_that_never_replies_is_left_alone(server, monkeypatch, reply, error):
    monkeypatch.setenv("OC_JUDGE_API_KEY", KEY)
    server.reply = lambda _: reply
    verdicts = ask(server, 1000)
    assert all(error in each.error and KEY[:12] not in each.error for each in verdicts)
    assert len(server.asked) < 300


def test_thinking_is_no_verdict(server):
    cut = {"choices": [{"message": {"content": "A"}, "finish_reason": "length"}]}
    replies = ["<think>\nA\n</think>B", "A\n</think>B", "<think>\nA", (200, cut)]
    server.reply = lambda text: replies[int(text)]
    assert [verdict.correct for verdict in ask(server, 4)] == [False, False, None, None]


def test_a_model_that_takes_no_temperature_is_asked_without(server):
    refusal = 400, {"error": "temperature is not supported"}
    server.reply = lambda _: refusal if "temperature" in server.bodies[-1] else "A"
    assert ask(server, 1) == [Verdict(True, "A")]


def test_openais_key_goes_to_no_other_server(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    ask(server, 1)
    assert server.keys == {None}
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    ask(server, 1)
    assert f"Bearer {KEY}" in server.keys


def test_a_server_with_several_models_needs_a_name(server):
    server.models = ["one", "two"]
    with pytest.raises(ConfigError, match=r"lists one, two\. Name the judge's model"):
        client.only_model(server.url)


def test_a_kill_loses_no_verdict(server):
    program = f"""
from pathlib import Path
from opencompass_fastvllm.plugin.judge.replies import Case
from opencompass_fastvllm.plugin.judge.server import ServedJudge
from opencompass_fastvllm.storage.verdicts import VerdictFile
cases = {{key: Case([dict(role="user", content=key)], 0) for key in "abcde"}}
judge = ServedJudge(dict(path="judge", openai_api_base="{server.url}", max_workers=1))
judge.ask(cases, VerdictFile(Path("saved")).add)
"""
    server.reply = lambda text: process.kill() if text == "d" else "A"
    process = subprocess.Popen([sys.executable, "-c", program])
    assert process.wait() == -9
    with Path("saved").open("a") as file:
        file.write('{"format_version": 1, "key": "d", "corr')
    VerdictFile(Path("saved")).add("e", Verdict(False, "B"))
    assert list(filter(VerdictFile(Path("saved")).has, "abcde")) == list("abce")
