import json
import logging
import os
import re
import sys
from datetime import datetime
from pathlib import Path
from unittest.mock import Mock

import pytest

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.storage.run_folder import RunFolder
from opencompass_fastvllm.workflows.config import conversion
from tests.plugin.test_data_parallel import ECHO
from tests.plugin.test_runs import saying
from tests.support import runs
from tests.support.commands import fastvllm, run

STOCK = "opencompass.models.VLLMwithChatTemplate"


def test_a_stock_config_is_swapped_limited_and_scored_here(path, engine, monkeypatch):
    monkeypatch.setattr("opencompass.runners.local.subprocess.run", pytest.fail)
    datasets = [
        saying(*range(9), n=4, k=2),
        saying(*range(9), abbr="b", reader=dict(test_range="[5:]")),
    ]
    models = [runs.model(path, type=STOCK), ECHO]
    result = run(models, datasets, "--debug", "--limit", "3", "--max-num-workers", "2")
    assert result.exit_code == 0 and len(engine.replicas) == 2
    for change in ("m: VLLMwithChatTemplate is now", "echo: left as it is", "num_worker=2"):
        assert change in result.stdout
    assert runs.column("b") == [engine.text(length) for length in (5, 6, 7)]
    assert len(runs.column("data")) == 3 and "accuracy" in runs.results("data")

    again = run(models, datasets, "--debug")
    assert again.exit_code == 1 and "was made with --limit 3, and" in again.stderr


def test_a_failed_task_makes_the_exit_code_non_zero_and_the_rest_are_scored(path, engine):
    unscorable = saying(1, abbr="bad") | dict(eval_cfg=dict(evaluator=dict(type="NoSuchEvaluator")))
    result = run(
        [runs.model(path, type=STOCK)], [unscorable, saying(2)], "--debug", "--skip-preflight"
    )
    assert result.exit_code == 1 and "OpenICLEval[m/bad]" in result.stderr
    assert "accuracy" in runs.results("data")


def test_slurm_keeps_our_task_and_a_job_for_each_worker(path, monkeypatch, tmp_path):
    srun = tmp_path / "srun"
    srun.write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/asked')
    srun.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    model = runs.model(path, type=STOCK, run_cfg=dict(num_gpus=2))
    flags = ["--slurm", "-p", "gpu", "--retry", "0", "--max-num-workers", "3", "-m", "infer"]
    run([model], [saying(*range(48))], "--debug", *flags)
    jobs = Path("asked").read_text().splitlines()
    assert len(jobs) == 3
    assert all(re.search(r"--gres=gpu:2 .* -m \S+\.task_main ", job) for job in jobs)


def test_models_and_datasets_by_name(public_data, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    names = ["--models", "vllm_qwen2_5_7b_instruct", "--datasets", "math_500_gen"]
    result = fastvllm("run", *names, "--dry-run", "--skip-preflight")
    assert result.exit_code == 0 and "is now VLLMFastChat" in result.stdout


def test_hugging_face_models_are_converted_only_on_request(path, engine):
    model = runs.model(path, type="opencompass.models.HuggingFacewithChatTemplate")
    assert "--convert would" in run([model], [saying(1)], "--dry-run").stdout
    assert run([model], [saying(1)], "--debug", "--convert").exit_code == 0
    assert runs.column("data") == [engine.text(1)]


def test_conversion_keeps_sampling_and_adapters(path):
    shipped = dict(do_sample=True, temperature=0.7, repetition_penalty=1.05)
    Path(path, "generation_config.json").write_text(json.dumps(shipped))
    base = dict(path=path, peft_path="adapter", model_kwargs=dict(torch_dtype="torch.bfloat16"))
    sampled = conversion.from_huggingface(base | dict(generation_kwargs=dict(top_p=0.8)))
    assert sampled["generation_kwargs"] == dict(
        temperature=0.7, top_k=50, top_p=0.8, repetition_penalty=1.05
    )
    assert (sampled["lora_path"], sampled["model_kwargs"]["dtype"]) == ("adapter", "bfloat16")
    greedy = conversion.from_huggingface(base | dict(generation_kwargs=dict(do_sample=False)))
    assert greedy["generation_kwargs"] == dict(repetition_penalty=1.05)

    engine = dict(tp=2, session_len=9000, max_batch_size=16, adapters=dict(mine="adapter"))
    sampling = dict(do_sample=True, temperature=0.6, random_seed=3, max_new_tokens=9)
    turbo = conversion.from_turbomind(dict(path=path, engine_config=engine, gen_config=sampling))
    assert turbo["model_kwargs"] == dict(tensor_parallel_size=2, max_model_len=9000)
    assert (turbo["generation_kwargs"], turbo["lora_path"]) == (
        dict(temperature=0.6, top_k=50, seed=3),
        "adapter",
    )
    with pytest.raises(ConfigError, match="quant_policy"):
        conversion.from_turbomind(dict(path=path, engine_config=dict(quant_policy=8)))


def test_conversion_keeps_truncation_or_says_what_it_cannot_keep(path):
    base = dict(path=path, mode="mid", max_seq_len=256, min_out_len=5)
    converted = conversion.from_huggingface(base)
    assert converted["truncate_prompts"] and converted["model_kwargs"]["max_model_len"] == 256
    assert converted["generation_kwargs"] == dict(min_new_tokens=5)
    with pytest.raises(ConfigError, match="add_bos_token"):
        conversion.from_huggingface(base | dict(tokenizer_kwargs=dict(add_bos_token=True)))


def test_an_evaluator_that_returns_an_error_fails_the_command(path, engine, monkeypatch):
    error = {"error": "lengths differ"}
    monkeypatch.setattr(
        "opencompass.datasets.Gsm8kEvaluator.score", lambda self, predictions: error
    )
    result = run([runs.model(path)], [saying(1)], "--debug")
    assert result.exit_code == 1 and "lengths differ" in result.stderr


@pytest.mark.parametrize(
    ("flags", "extra", "replicas"),
    [
        (["--max-num-workers", "8"], {}, 2),
        (["--max-num-workers", "3", "--max-workers-per-gpu", "2"], {}, 3),
        (["--max-num-workers", "1"], dict(infer=runs.pooled("auto")), 1),
    ],
)
def test_the_number_of_workers_is_a_ceiling(path, engine, monkeypatch, flags, extra, replicas):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    model = runs.model(path, run_cfg=dict(num_gpus=1))
    run([model], [saying(1)], "--debug", "-m", "infer", *flags, **extra)
    assert len(runs.report()["replicas"]) == replicas


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "or one of qwq_32b_2xl20"),
        ("models = [", "SyntaxError"),
        ("models = []", "`datasets`"),
    ],
)
def test_a_bad_config_gets_no_traceback(content, message):
    if content:
        Path("mine.py").write_text(content)
    assert message in fastvllm("run", "mine.py").stderr


def test_a_run_leaves_the_process_as_it_found_it(path, engine, monkeypatch):
    from opencompass.utils import get_logger

    def state():
        loggers = logging.getLogger(), logging.getLogger("opencompass_fastvllm"), get_logger()
        settings = [(log.level, log.propagate, list(log.handlers)) for log in loggers]
        return list(sys.argv), list(sys.path), dict(os.environ), settings

    monkeypatch.setattr(logging.getLogger("opencompass_fastvllm"), "handlers", [])
    monkeypatch.setattr(logging.getLogger("opencompass_fastvllm"), "propagate", True)
    before = state()
    model = runs.model(path, model_kwargs=dict(hf_token="secret"))
    assert run([model], [saying(1)], "--debug").exit_code == 0
    runs.RUN_DIR.joinpath("results/m/data.json").unlink()
    assert "accuracy" in fastvllm("report", runs.RUN_DIR).stdout
    assert state() == before


def test_two_commands_in_one_second_get_two_folders(path, engine, monkeypatch):
    now = datetime.now()
    monkeypatch.setattr("opencompass.cli.main.datetime", Mock(now=lambda: now))
    monkeypatch.setattr("opencompass_fastvllm.storage.run_folder.time", Mock(strftime=now.strftime))
    for abbr in ("first", "second"):
        runs.write_config([runs.model(path, abbr=abbr)], [saying(1)])
        assert fastvllm("run", "config.py", "--debug", "-m", "infer").exit_code == 0
    folders = map(RunFolder, sorted(Path("outputs/default").iterdir()))
    assert [set(folder.configured_abbrs()) for folder in folders] == [
        {"first", "data"},
        {"second", "data"},
    ]


def test_a_command_that_is_left_with_no_score_fails(path):
    result = run([runs.model(path), ECHO], [saying(1)], "--debug", "-m", "viz")
    assert result.exit_code == 1
    assert "m/data (it has no score)" in result.stderr and "echo/data" in result.stderr
