"""Killing things, with the package installed from a wheel and run outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from opencompass_fastvllm import VLLMFastChat
from opencompass_fastvllm.errors import EngineError
from tests.conftest import STARTUP
from tests.real.conftest import ENGINE
from tests.support import runs

ROOT = Path(__file__).parents[2]


def install_wheel(scratch):
    source = scratch / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "outputs", "build", "tmp"))
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    [wheel] = source.glob("dist/*.whl")
    shutil.unpack_archive(wheel, scratch / "site", "zip")
    assert (scratch / "site/opencompass_fastvllm/py.typed").exists()
    assert (scratch / "site/opencompass_fastvllm/configs/qwq_32b_2xl20.py").exists()
    return str(scratch / "site")


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def engine_processes():
    family = psutil.Process().children(recursive=True)
    return [
        process
        for process in family
        if alive(process) and "engine.worker" in " ".join(process.cmdline())
    ]


def test_sigkill_of_the_command_ends_its_engine_and_resume_loses_nothing(real_model, tmp_path):
    model = real_model | dict(max_out_len=48, generation_kwargs=dict(stop=["Paris"]))
    questions = ["What is the capital of France?", "Write a long story about a fox."]
    data = runs.dataset("data", questions)
    command = [sys.executable, "-m", "opencompass.cli.main", *runs.write_config([model], [data])]
    search_path = os.pathsep.join([install_wheel(tmp_path), STARTUP])
    run = subprocess.Popen(command, env=os.environ | dict(PYTHONPATH=search_path))
    journal = runs.RUN_DIR / "fastvllm/m/data.jsonl"
    try:
        runs.eventually(
            lambda: (
                run.poll() is not None or (journal.exists() and "outcome" in journal.read_text())
            )
        )
        family = psutil.Process(run.pid).children(recursive=True)
        assert any("engine.worker" in " ".join(process.cmdline()) for process in family)
    finally:
        run.kill()
        run.wait()
    runs.eventually(lambda: not any(map(alive, family)), seconds=10)
    assert not runs.predictions_path("data").exists()

    runs.opencompass([model], [data])
    entry = runs.report()["datasets"]["data"]
    assert (entry["resumed_samples"], entry["continued_samples"]) == (1, 1)
    sent = [question + "\n" for question in questions]  # as OpenCompass renders them
    unbroken = VLLMFastChat(model["path"], model_kwargs=ENGINE).generate(sent, 48, stop=["Paris"])
    assert runs.column("data") == unbroken


def test_an_engine_that_cannot_start_gives_its_real_error(model_path):
    model = VLLMFastChat(model_path, model_kwargs=dict(ENGINE, max_model_len=10**6))
    with pytest.raises(EngineError, match=r"(?s)did not start.*max_model_len \(1000000\)"):
        model.generate(["Hi"], 4)
    model.close()
