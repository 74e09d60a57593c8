import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from opencompass_fastvllm.workflows.config.files import read_plain
from tests.support import runs
from tests.support.commands import fastvllm

MODULE = """
from opencompass.openicl.icl_evaluator import BaseEvaluator
from beside_too import SCORE

class Generous(BaseEvaluator):
    runs_code = {runs_code}

    def score(self, predictions, references):
        return dict(accuracy=SCORE)
"""
CONFIG = """
from beside import Generous
datasets = [dict(
    type="opencompass_fastvllm.plugin.question_file.QuestionFile", abbr="mine", path="mine.csv",
    reader_cfg=dict(input_columns=["messages"], output_column="answer"),
    infer_cfg=dict(
        prompt_template=dict(type="RawPromptTemplate", messages=[dict(expand_column="messages")]),
        retriever=dict(type="ZeroRetriever"), inferencer=dict(type="GenInferencer"),
    ),
    eval_cfg=dict(evaluator=dict(type=Generous)),
)]
models = [dict(type="opencompass_fastvllm.VLLMFastChat", abbr="m", path={path!r}, max_out_len=9)]
"""


def forget():
    for name in ("beside", "beside_too"):
        sys.modules.pop(name, None)


@pytest.fixture
def config(path, request, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
    Path("own").mkdir()
    Path("own/beside.py").write_text(MODULE.format(runs_code=getattr(request, "param", False)))
    Path("own/beside_too.py").write_text("SCORE = 77.0")
    Path("own/click.py").write_text("raise SystemExit('a library was shadowed')")
    Path("own/config.py").write_text(CONFIG.format(path=path))
    Path("mine.csv").write_text("question,answer\nWhy?,1\n")
    yield "own/config.py"
    forget()


@pytest.mark.parametrize("config", [False, True], indirect=True)
def test_run_imports_a_module_beside_its_config(config, engine):
    result = fastvllm("run", config, "--debug")
    assert result.exit_code == 0 and " 77.0 " in result.stdout, result.stderr


def test_the_saved_config_and_the_report_find_it_too(config, path, engine):
    assert " 77.0 " in fastvllm("eval", path, config, "--debug").stdout
    [run] = Path("outputs/eval").iterdir()
    shutil.rmtree(run / "results")
    forget()
    assert json.loads(fastvllm("report", run, "--json").stdout)["scores"][0]["score"] == 77
    forget()
    runs.wait_for_a_new_second()
    assert " 77.0 " in fastvllm("run", run / "config.py", "-r", "--debug").stdout


def test_a_tasks_process_finds_it_after_the_libraries(config):
    read_plain(config)
    assert subprocess.run([sys.executable, "-c", "import click, beside_too"]).returncode == 0
