import json
import logging
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from opencompass_fastvllm.cli.status import _paragraphs
from opencompass_fastvllm.progress import heartbeat, monitor
from opencompass_fastvllm.progress.run_status import read_status
from opencompass_fastvllm.storage.heartbeats import (
    DatasetProgress,
    Generation,
    Heartbeat,
    Pace,
    write_heartbeat,
)
from opencompass_fastvllm.storage.run_folder import RunFolder
from tests.progress.test_report import FIXTURE
from tests.support import runs
from tests.support.commands import fastvllm, run

RUN = RunFolder(Path("outputs/eval/20260101_120000"))


def status(*arguments):
    return json.loads(fastvllm("status", *arguments, "--json").stdout)


def beat(name, age=1, invocation="now", folder=RUN, **fields):
    """Write a heartbeat as another machine would. Its pid is that of a live process here."""
    elsewhere = dict(host="gpu-7", pid=os.getpid(), pid_namespace="another machine")
    times = dict(started=time.time() - 1000, written=time.time() - age)
    written = Heartbeat(invocation=invocation, **elsewhere | times | fields)
    write_heartbeat(folder.heartbeats / f"{name}.json", written)


def generating(dataset="aime", pace=None):
    return Generation("m", {dataset: DatasetProgress("running", 3, 30, 2, 1)}, pace)


@pytest.mark.parametrize(
    ("fields", "state"),
    [
        (dict(age=20), "running"),
        (dict(age=-300), "running"),  # that machine's clock is ahead
        (dict(age=20, pid=2**22 + 1), "running"),
        (dict(age=200), "dead"),
        (dict(pid=2**22 + 1, pid_namespace=heartbeat.pid_namespace()), "dead"),
        (dict(age=200, pid_namespace=heartbeat.pid_namespace()), "dead"),  # its pid was reused
        (dict(ending="stopped"), "stopped"),
    ],
)
def test_a_pid_counts_only_on_its_own_machine(fields, state):
    beat("task", generation=generating(pace=Pace(50, 600)), **fields)
    found, alive = status(), state == "running"
    [model] = found["models"]
    assert (found["state"], found["alive"]) == (state, alive)
    assert model["datasets"]["aime"]["state"] == ("running" if alive else "stopped")
    assert model["seconds_left"] == (600 if alive else None)


def test_shards_add_up_and_an_earlier_commands_death_is_forgotten():
    beat("killed", age=900, invocation="before", generation=generating("old", Pace(7, 7)))
    beat("a", generation=generating("aime_0", Pace(1000, 60)))
    beat("b", generation=generating("aime_1", Pace(500, 600, is_upper_bound=True)))
    (RUN.heartbeats / "crashed.json").write_bytes(bytes(9))
    text = fastvllm("status").stdout
    assert "running on gpu-7" in text and "m: 1,500 tokens/s, up to 10 min left" in text
    assert "aime_1 running 3/30 2 1" in " ".join(text.split()) and "old" not in text
    beat("a", generation=generating(), ending="finished")
    beat("b", generation=generating(), ending="finished")
    assert status()["state"] == "finished"


def test_a_dataset_that_is_in_the_report_before_it_is_in_a_heartbeat_is_running():
    RUN.journals("m").mkdir(parents=True)
    RUN.report("m").write_text(FIXTURE.read_text().replace('"complete"', '"running"'))
    beat("task", generation=generating())
    beat("killed", age=200, generation=generating("shard"))
    states = {name: each["state"] for name, each in status()["models"][0]["datasets"].items()}
    assert states == dict(arithmetic="running", aime="running", shard="stopped")


def test_a_command_that_is_killed_while_it_scores_is_dead():
    beat("command")
    beat("task", generation=generating(), ending="finished")
    assert status()["state"] == "running"
    beat("command", age=200)
    assert status()["state"] == "dead"


def test_the_run_that_was_written_last_is_shown():
    assert "holds no run" in fastvllm("status").stderr
    beat("old", folder=(later := RunFolder(Path("outputs/sweeps/z"))))
    os.utime(later.heartbeats, (0, 0))
    beat("resumed")
    assert status()["run"] == str(RUN.path)
    assert status("outputs/sweeps")["run"] == status(later.path)["run"] == str(later.path)


def test_a_run_of_an_earlier_release_has_its_counts():
    RUN.journals("m").mkdir(parents=True)
    shutil.copy(FIXTURE, RUN.report("m"))
    found = status()
    counts = found["models"][0]["datasets"]["arithmetic"]
    assert (found["state"], counts["done"], counts["cut"]) == ("unknown", 20, 2)


def test_heartbeats_of_format_1_are_read():
    shutil.copytree(FIXTURE.with_name("heartbeats-1"), RUN.heartbeats)
    found = status()
    assert found["state"] == "dead" and found["models"][0]["tokens_per_second"] is None
    assert found["models"][0]["datasets"]["gsm8k"]["samples"] == 24


def test_it_imports_no_torch():
    beat("task", generation=generating())
    command = [sys.executable, "-X", "importtime", "-m", "opencompass_fastvllm", "status"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "3/30" in done.stdout and "click" in imported
    assert not imported & {"torch", "vllm", "opencompass", "transformers", "scipy"}


def test_a_run_is_followed_from_its_first_samples_to_its_end(path, engine, monkeypatch):
    monkeypatch.setattr(heartbeat, "BEAT_SECONDS", 0.05)
    monkeypatch.setattr(monitor, "REFRESH_SECONDS", 0.05)
    seen, answer = [], engine.answer

    def look():
        logging.getLogger("opencompass_fastvllm.any").warning("mind the %s", "gap")
        runs.eventually(lambda: "Last warning" in (text := read()) and "gap" in text, 30)
        seen.append(read_status(RunFolder(runs.RUN_DIR)))

    def read():
        return "\n".join(_paragraphs(read_status(RunFolder(runs.RUN_DIR))))

    def answer_after_a_look(prompt):
        if not seen:
            runs.eventually(lambda: "0/2" in read(), 30)
            look()
        return answer(prompt)

    engine.answer = answer_after_a_look
    models = [runs.model(path), runs.model(path, abbr="next")]
    assert not run(models, [runs.dataset("data", ["say 3", "say 99"])], "--debug").exit_code
    [live], ended = seen, status(runs.RUN_DIR)
    assert (live.state, live.models_not_begun) == ("running", ["next"])
    assert live.models[0].generating and live.last_warning.message == "mind the gap"
    assert (ended["state"], ended["models_not_begun"]) == ("finished", [])
    counts = dict(state="complete", done=2, samples=2, cut=1, looping=0)
    assert [model["datasets"] for model in ended["models"]] == [dict(data=counts)] * 2
