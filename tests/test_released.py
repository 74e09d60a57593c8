"""What each release stored and promised still works."""

import inspect
import json
import os
import shutil
from importlib import import_module
from pathlib import Path

import pytest

import opencompass_fastvllm as package
from opencompass_fastvllm.cli.main import main
from tests.support import runs
from tests.support.commands import fastvllm

# Each release made its run with a scripted engine. One dataset of `m` has only its journal.
STORED = Path(__file__).parent / "fixtures/run-38d1083"
ARGUMENTS = {
    "model.VLLMFastChat": "path model_kwargs tokenizer_only generation_kwargs max_seq_len "
    "meta_template fastchat_template stop_words lora_path chat_template_kwargs reasoning servers "
    "max_out_len_override truncate_prompts _layout",
    "partitioner.DataParallelPartitioner": "out_dir num_worker replicas_per_gpu ray_address "
    "preflight keep_keys",
    "task.FastInferTask": "cfg",
    "evaluator.FinalAnswerEvaluator": "choices thinking",
    "score_runner.ScoreHereRunner": "task max_num_workers",
}
FLAGS = {
    "audit": "--tokenizer --end-marker --json",
    "plan": "--gpus --gpu-memory --gpu-bandwidth --gpu-tflops --workload --report --samples "
    "--prompt-tokens --image-tokens --output-tokens --max-out-len --json",
    "report": "-o --output",
    "run": "--limit --path --convert --skip-preflight",
    "score": "--thinking --json",
    "sweep": "--checkpoints -w --work-dir --limit --max-num-workers --skip-preflight --debug",
}


@pytest.fixture(
    params=[STORED / "run", STORED.with_name("run-92264e3")], ids=["38d1083", "92264e3"]
)
def dumped_config(request):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    os.utime("model/model.safetensors", ns=(0, 0))  # part of the weights' identity
    shutil.copytree(request.param, runs.RUN_DIR)
    [config] = runs.RUN_DIR.glob("configs/*.py")
    return [config, "-w", "out", "-r", "run", "--debug"]


def scores(output):
    lines = map(str.split, output.splitlines())
    return [(cells[0], cells[2]) for cells in lines if cells[1:2] == ["accuracy"]]


def test_a_stored_run_resumes_from_its_own_config_with_nothing_generated(dumped_config, engine):
    stored = runs.predictions_path("finished").read_bytes()
    result = fastvllm("run", *dumped_config)
    assert result.exit_code == 0 and not engine.replicas
    names = ["finished*", "stopped"]
    assert scores(result.stdout) == [(name, score) for score in ("50.0", "75.0") for name in names]
    assert "partial" not in result.stdout
    assert runs.column("stopped", "answer_start") == [11, 11, 11, None] * 2
    assert runs.predictions_path("finished").read_bytes() == stored
    # The earlier grader's results are set aside, and not mixed with today's.
    assert runs.results("finished")["fastvllm"]["scoring_version"] == 3
    assert list(runs.RUN_DIR.glob("set_aside/**/finished.json"))
    assert fastvllm("report", runs.RUN_DIR).exit_code == 0


def test_a_stored_run_can_be_opened_compared_and_grown(dumped_config, engine):
    opened = json.loads(fastvllm("report", runs.RUN_DIR, "--json", "-o", "page.html").stdout)
    found = [(row["model"], row["name"], row["score"], row["repeats"]) for row in opened["scores"]]
    assert found == [
        (model, name, score, 2)
        for model, score in (("budgeted", 75), ("m", 50))
        for name in ("finished*", "stopped")
    ]
    assert len(opened["samples"]) == 32 and "finished*" in Path("page.html").read_text()
    [row] = json.loads(fastvllm("compare", runs.RUN_DIR, "--json").stdout)["comparisons"]
    assert row["questions"] == 4 and "reasoning.budget" in str(row["settings"])
    config = dumped_config[0].read_text()
    Path("more.py").write_text(config.replace("n=2,", "n=3,"))
    engine.script = lambda tokens: [0]
    assert fastvllm("run", "more.py", *dumped_config[1:]).exit_code == 0
    entry = runs.report()["datasets"]["stopped"]
    assert (entry["resumed_samples"], entry["generated_samples"]) == (8, 4)


def test_its_journals_alone_are_enough_under_plain_opencompass(dumped_config, engine, monkeypatch):
    from opencompass.cli.main import main as opencompass

    for folder in ("predictions", "results"):
        shutil.rmtree(runs.RUN_DIR / folder)
    monkeypatch.setattr("sys.argv", ["opencompass", *map(str, dumped_config)])
    opencompass()
    assert not engine.replicas and runs.results("finished", "budgeted")["accuracy"] == 75


@pytest.mark.parametrize("name", ARGUMENTS)
def test_classes_keep_their_modules_and_their_arguments_in_order(name):
    module, _, kind = name.partition(".")
    found = getattr(import_module(f"opencompass_fastvllm.plugin.{module}"), kind)
    released = ARGUMENTS[name].split()
    assert list(inspect.signature(found).parameters)[: len(released)] == released
    assert kind == "ScoreHereRunner" or getattr(package, kind) is found


@pytest.mark.parametrize("command", FLAGS)
def test_commands_keep_their_flags(command):
    flags = {flag for option in main.commands[command].params for flag in option.opts}
    assert flags >= set(FLAGS[command].split())
