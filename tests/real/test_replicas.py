import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from opencompass.cli.main import main

from tests.real.conftest import GPUS
from tests.real.test_processes import engine_processes
from tests.support import runs

TOPICS = ["a fox", "the sea", "a train"]


def test_two_replicas_give_the_text_of_one_though_one_is_killed(real_model, monkeypatch):
    model = real_model | dict(max_out_len=64)
    datasets = [
        runs.dataset(name, [f"Write a long {name} about {topic}." for topic in TOPICS])
        for name in ("story", "poem")
    ]
    datasets.append(runs.dataset("quick", ["Say hi."] * 2, inferencer=dict(max_out_len=12)))
    runs.opencompass([model | dict(abbr="one")], datasets)

    infer = runs.pooled(2, replicas_per_gpu=1 + GPUS)
    arguments = [*runs.write_config([model], datasets, infer=infer), "-m", "infer"]
    monkeypatch.setattr(sys, "argv", ["opencompass", *arguments])
    Path("evaluate.py").write_text("raise SystemExit('a script of the user was imported')")
    # As under torchrun, whose rendezvous an engine must not join.
    torchrun = dict(MASTER_ADDR="127.0.0.1", TORCHELASTIC_USE_AGENT_STORE="True", RANK="0")
    for name, value in torchrun.items():
        monkeypatch.setenv(name, value)
    shared = engine_processes()

    def kill_one():
        runs.eventually(runs.predictions_path("quick").exists)
        next(process for process in engine_processes() if process not in shared).kill()

    with ThreadPoolExecutor() as thread:
        killing = thread.submit(kill_one)
        runs.wait_for_a_new_second()
        main()
        killing.result()

    for name in ("story", "poem", "quick"):
        assert runs.predictions(name) == runs.predictions(name, "one")
    assert sorted(replica["restarts"] for replica in runs.report()["replicas"]) == [0, 1]
    assert all(replica["tokens"] for replica in runs.report()["replicas"])
