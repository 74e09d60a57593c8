import csv
import json
import shutil
import time
from pathlib import Path
from unittest.mock import Mock

import pytest
from scipy import stats

from opencompass_fastvllm.cli.eval import evaluate
from opencompass_fastvllm.cli.sweep import NOT_FOR_A_SWEEP
from opencompass_fastvllm.cli.sweep import sweep as command
from opencompass_fastvllm.inference import hosts
from opencompass_fastvllm.workflows.sweep import finding
from tests.support import runs
from tests.support.commands import fastvllm
from tests.support.weights import write_weights
from tests.workflows.test_sweep import folder, table


@pytest.fixture
def save(path, engine, monkeypatch):
    """Checkpoint N answers N to every question."""
    monkeypatch.setattr(finding, "QUIET_SECONDS", 0)

    def build(spec, env):
        step = (spec.lora_path or spec.path).rpartition("-")[2]
        engine.answer = lambda prompt: engine.tokenizer.encode(rf"\boxed{{{step}}}")
        return engine.build(spec, env)

    monkeypatch.setattr(hosts, "LocalReplica", build)
    Path("mine.csv").write_text("question,answer\nA?,10\nB?,20\nC?,20\nD?,20\nE?,10\n")

    def save(step):
        saved = Path(shutil.copytree(path, f"out/checkpoint-{step}"))
        write_weights(saved / "model.safetensors", step)
        return saved

    return save


def sweep(*words):
    runs.wait_for_a_new_second()
    return fastvllm("sweep", *words, "--checkpoints", "out/checkpoint-*", "--debug")


def test_it_has_every_flag_of_eval_that_it_can_use():
    missing = {each.name for each in evaluate.params} - {each.name for each in command.params}
    assert missing == NOT_FOR_A_SWEEP.keys()


def test_each_checkpoint_is_asked_what_eval_would_ask_and_only_once(save, engine):
    words = ["mine.csv", "--limit", "4", "--system", "Be brief.", "--temperature", "0.5"]
    words += ["--min-p", "0.1", "--repeats", "2", "--max-tokens", "33", "--max-model-len", "999"]
    first = save(10)
    assert not fastvllm("eval", first, *words, "--debug").exit_code
    asked = sorted((list(each.tokens), each.sampling["seed"]) for each in engine.requests)
    sampling, engine.replicas[:] = engine.requests[0].sampling.keys(), []
    assert not sweep(*words).exit_code
    assert sorted((list(each.tokens), each.sampling["seed"]) for each in engine.requests) == asked
    assert engine.requests[0].sampling.keys() == sampling and len(asked) == 8
    assert engine.specs[-1].kwargs["max_model_len"] == 999

    save(20)
    (first / "model.safetensors").unlink()  # the choices now come from the other one
    result = sweep(*words, "--json", "--fail-under", "50")
    found = [(each["model"], each["score"]) for each in json.loads(result.stdout)["scores"]]
    assert found == [("checkpoint-10", 25), ("checkpoint-20", 75)]
    assert result.exit_code == 3 and "checkpoint-10 scored 25" in result.stderr
    assert len(engine.requests) == 16 and folder().name.endswith("-limit-4")


def test_other_flags_get_another_table(save):
    save(10)
    Path("reward.py").write_text("def f(answer, gold, row):\n    return 0.5\n")
    sweep("mine.csv")
    first = folder()
    before = (first / "sweep.csv").read_text()
    assert not sweep("mine.csv", "--system", "Hi", "--scorer", "reward.py:f").exit_code
    assert (first / "sweep.csv").read_text() == before
    assert ",reward,0.5," in Path(f"{first}_2/sweep.csv").read_text()


def test_a_watch_waits_for_its_first_checkpoint(save, monkeypatch):
    def train():
        yield
        save(10)
        yield from range(3)
        raise KeyboardInterrupt

    trainer = train()
    monkeypatch.setattr(finding, "time", Mock(time=time.time, sleep=lambda _: next(trainer)))
    sweep("mine.csv", "--watch")
    assert table() == [("10", "40.0", "scored")]


def test_an_adapter_goes_onto_the_base_that_it_names(save, path, engine):
    adapter = Path("out/checkpoint-20")
    adapter.mkdir(parents=True)
    write_weights(adapter / "adapter_model.safetensors")
    (adapter / "adapter_config.json").write_text(json.dumps(dict(r=8)))
    assert "Give --model" in sweep("mine.csv").stderr
    config = dict(r=8, base_model_name_or_path=path)
    (adapter / "adapter_config.json").write_text(json.dumps(config))
    sweep("mine.csv")
    assert table() == [("20", "60.0", "scored")]
    assert (engine.specs[0].path, engine.specs[0].lora_path) == (path, str(adapter.absolute()))


def test_a_checkpoint_with_no_tokenizer_borrows_that_of_the_model(save, path, engine):
    (save(10) / "tokenizer_config.json").unlink()
    assert "Give --model" in sweep("mine.csv").stderr
    assert not sweep("mine.csv", "--model", path).exit_code
    assert engine.specs[0].kwargs["tokenizer"] == path


def test_a_dry_run_lists_the_checkpoints_and_makes_no_folder(save, engine):
    save(10)
    text = sweep("mine.csv", "--dry-run").stdout
    assert "sampling: greedy" in text and "checkpoint-10: waiting" in text
    assert not engine.specs and not Path("outputs").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["mine.csv", "--lora", "x"], "may itself be an adapter"),
        (["mine.csv", "-r"], "always resumes"),
        (["mine.csv", "--wacth"], "Did you mean '--watch'"),
        (["mine.csv", "out/checkpoint-10"], "in quotes"),
        (["mine.csv", "--watch", "--json"], "never ends"),
        (["gsm8"], "Did you mean gsm8k?"),
        (["config.py", "--temperature", "1"], "--temperature does not apply"),
        (["config.py", "--dtype", "half"], "--dtype does not apply"),
        (["config.py", "gsm8k"], "stands alone"),
        (["mine.csv"], "No checkpoint is complete"),
    ],
)
def test_a_mistake_is_named(save, path, words, message):
    (save(10) / "model.safetensors").unlink()
    runs.write_config([runs.model(path)], [runs.dataset("data", ["Q"])])
    result = sweep(*words)
    assert result.exit_code and message in result.stderr


def test_a_reward_has_students_interval_and_follows_an_edit(save, engine):
    save(10), save(20)
    for unit in (1, 2):
        source = rf"def compute_score(answer, gold): return int(answer[7:9]) * int(gold) / {unit}"
        Path("reward.py").write_text(source)
        assert not sweep("mine.csv", "--scorer", "reward.py").exit_code
        with (folder() / "sweep.csv").open(encoding="utf-8-sig") as file:
            rows = list(csv.DictReader(file))
        for step, row in zip((10, 20), rows, strict=True):
            rewards = [step * gold / unit for gold in (10, 20, 20, 20, 10)]
            expected = stats.t.interval(0.95, 4, sum(rewards) / 5, stats.sem(rewards))
            assert (float(row["low"]), float(row["high"])) == pytest.approx(expected)
        assert float(rows[1]["difference"]) == 160 / unit
    assert len(engine.requests) == 10
