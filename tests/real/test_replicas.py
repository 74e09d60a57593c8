import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from tests.real.conftest import GPUS
from tests.support import runs

TOPICS = ["a fox", "the sea", "a train", "winter", "a library", "two robots"]


def test_two_replicas_give_the_text_of_one_though_one_is_killed(real_model):
    model = real_model | dict(max_out_len=64)
    datasets = [
        runs.dataset(name, [f"Write a long {name} about {topic}." for topic in TOPICS])
        for name in ("story", "poem")
    ]
    datasets.append(runs.dataset("quick", ["Say hi."] * 2, inferencer=dict(max_out_len=12)))
    runs.opencompass([model | dict(abbr="one")], datasets)

    infer = runs.pooled(2, replicas_per_gpu=1 + GPUS)
    arguments = [*runs.write_config([model], datasets, infer=infer), "-m", "infer"]
    Path("evaluate.py").write_text("raise SystemExit('a script of the user was imported')")
    # As under torchrun, whose rendezvous an engine must not join.
    env = os.environ | dict(MASTER_ADDR="127.0.0.1", TORCHELASTIC_USE_AGENT_STORE="True", RANK="0")
    run = subprocess.Popen([Path(sys.executable).with_name("opencompass"), *arguments], env=env)
    try:
        runs.eventually(lambda: run.poll() is not None or runs.predictions_path("quick").exists())
        family = psutil.Process(run.pid).children(recursive=True)
        workers = [it for it in family if "opencompass_fastvllm.engine.worker" in it.cmdline()]
        workers[0].send_signal(signal.SIGKILL)
        assert run.wait(timeout=400) == 0
    finally:
        run.kill()

    for name in ("story", "poem", "quick"):
        assert runs.predictions(name) == runs.predictions(name, "one")
    assert sorted(replica["restarts"] for replica in runs.report()["replicas"]) == [0, 1]
    assert all(replica["tokens"] for replica in runs.report()["replicas"])
