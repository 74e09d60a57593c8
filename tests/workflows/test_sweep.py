import csv
import json
import shutil
import time
from pathlib import Path
from subprocess import CompletedProcess
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mmengine.config import Config
from PIL import Image

from opencompass_fastvllm.digests import digest_json
from opencompass_fastvllm.inference import hosts
from opencompass_fastvllm.replicas.devices import environments
from opencompass_fastvllm.replicas.protocol import Died
from opencompass_fastvllm.results.paired import Means
from opencompass_fastvllm.results.scores import Score
from opencompass_fastvllm.settings.layout import Layout
from opencompass_fastvllm.workflows.sweep import finding
from opencompass_fastvllm.workflows.sweep.folder import claim_folder
from opencompass_fastvllm.workflows.sweep.output import write_sweep
from opencompass_fastvllm.workflows.sweep.runner import replicas_for
from tests.support import runs
from tests.support.commands import fastvllm
from tests.support.weights import write_weights


@pytest.fixture
def save(path, engine, monkeypatch):
    """Checkpoint N answers every question with N / 100 digits. Number 666 does not load."""
    monkeypatch.setattr(finding, "QUIET_SECONDS", 0)

    def build(spec, env):
        name = spec.lora_path or spec.path
        step = 100 if name.endswith("huggingface") else int(name.rpartition("-")[2])
        engine.answer = lambda prompt: engine.digits[: step // 100]
        replica = engine.build(spec, env)
        if step == 666:
            replica.start = lambda emit: emit(Died("no such architecture"))
        return replica

    monkeypatch.setattr(hosts, "LocalReplica", build)
    rows = [dict(question=f"Q{n}", answer=engine.text(n)) for n in (1, 1, 10, 12)]
    exact = dict(eval_cfg=dict(evaluator=dict(type="AccwithDetailsEvaluator")))
    runs.write_config([runs.model(path)], [runs.dataset("data", rows) | exact])

    def save(step):
        folder = Path(shutil.copytree(path, f"out/checkpoint-{step}"))
        write_weights(folder / "model.safetensors", step)
        return folder

    return save


def sweep(*flags):
    return fastvllm("sweep", "config.py", "--checkpoints", "out/checkpoint-*", *flags)


def folder():
    [only] = Path("outputs/sweeps").iterdir()
    return only


def table():
    with (folder() / "sweep.csv").open(encoding="utf-8-sig") as file:
        return [(row["step"], row["score"], row["status"]) for row in csv.DictReader(file)]


def tables():
    return [file.read_text() for file in sorted(Path("outputs/sweeps").glob("*/sweep.csv"))]


def test_watching_scores_each_checkpoint_once_it_is_whole(save, engine, monkeypatch):
    def train():
        yield
        weights = save(100) / "model.safetensors"
        whole = weights.read_bytes()
        weights.write_bytes(whole[:-9])
        yield from range(3)
        assert not engine.specs
        weights.write_bytes(whole)
        yield from range(3)
        save(1000)
        yield from range(4)
        raise KeyboardInterrupt

    trainer = train()
    monkeypatch.setattr(finding, "time", Mock(time=time.time, sleep=lambda _: next(trainer)))
    sweep("--debug", "--watch")
    assert table() == [("100", "50.0", "scored"), ("1000", "25.0", "scored")]
    assert len(engine.specs) == 2


def test_only_a_checkpoint_that_really_differs_from_the_first_is_marked():
    def right_on(count):
        checkpoint = finding.Checkpoint(f"step-{count}", Path())
        score = Score("data", ["data"], "accuracy", count, None, None, 100, 1, 1, 0, 0, 0)
        checkpoint.scores = [score]
        checkpoint.means = dict(data=Means({n: float(n < count) for n in range(100)}, 1))
        return checkpoint

    # Alone, 55 would count as better.
    write_sweep([right_on(count) for count in (50, 51, 55, 70, 30)], Path())
    with Path("sweep.csv").open(encoding="utf-8") as file:
        assert file.read(1) == "\ufeff"  # without it, Chinese Excel reads the file as GBK
        assert [row["differs"] for row in csv.DictReader(file)] == ["", "", "", "better", "worse"]


def test_step_order_failures_and_a_second_pass(save, engine):
    for step in (1000, 100, 666):
        save(step)
    unfinished = save(1200) / "model.safetensors"
    whole = unfinished.read_bytes()
    unfinished.write_bytes(whole[:-9])
    result = sweep("--debug")
    assert result.exit_code == 1 and "These failed: checkpoint-666" in result.stderr
    assert [Path(spec.path).name[11:] for spec in engine.specs] == ["100", "666", "1000"]
    assert table() == [
        ("100", "50.0", "scored"),
        ("666", "", "failed"),
        ("1000", "25.0", "scored"),
        ("1200", "", "incomplete"),
    ]
    assert Image.open(folder() / "sweep.png").width > 500

    unfinished.write_bytes(whole)
    for pruned in (100, 666):
        shutil.rmtree(f"out/checkpoint-{pruned}")
    assert sweep("--debug").exit_code == 0 and len(engine.specs) == 4
    assert table() == [
        ("100", "50.0", "scored"),
        ("1000", "25.0", "scored"),
        ("1200", "25.0", "scored"),
    ]


def test_an_overwritten_checkpoint_keeps_no_old_score(save):
    save(100), save(200)
    sweep("--debug")
    write_weights("out/checkpoint-100/model.safetensors", -1)
    assert "weights changed on disk" in sweep("--debug").stdout
    assert table() == [("100", "", "failed"), ("200", "0.0", "scored")]


def test_adapters_and_checkpoints_with_no_tokenizer_lean_on_the_configs_model(save, path, engine):
    for file in save(100).glob("tokenizer*"):
        file.unlink()
    adapter = Path("out/checkpoint-1000")
    adapter.mkdir()
    (adapter / "adapter_config.json").write_text('{"r": 8}')
    write_weights(adapter / "adapter_model.safetensors")
    assert sweep("--debug").exit_code == 0
    assert engine.specs[0].kwargs["tokenizer"] == engine.specs[1].path == path
    assert engine.specs[1].lora_path == str(adapter.absolute())
    shutil.rmtree(adapter)
    save(200)
    assert sweep("--debug").exit_code == 0 and table()[-1] == ("1000", "25.0", "scored")


def test_checkpoints_are_spread_over_the_gpus(save, path, monkeypatch):
    launched = {}

    def launch(command, **_):
        variable, *_, config, replicas, _, _, apart = command.split()
        name = Config.fromfile(config).models[0].abbr
        launched[name] = variable.partition("=")[2], int(replicas), apart
        return CompletedProcess(command, 1)

    monkeypatch.setattr("opencompass.runners.local.subprocess.run", launch)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    runs.write_config([runs.model(path, run_cfg=dict(num_gpus=1))], [runs.dataset("data", ["Q"])])
    save(100), save(200)
    assert sweep("--skip-preflight").exit_code == 1
    assert {replicas for _, replicas, _ in launched.values()} == {2} and len(launched) == 2
    assert {apart for _, _, apart in launched.values()} == {"1"}
    own = environments(Layout(2, 1, beside_others=True))
    assert [env["VLLM_CACHE_ROOT"][-9:] for env in own] == ["replica-4", "replica-5"]


@given(st.integers(1, 40), st.integers(1, 8))
def test_no_wave_leaves_a_gpu_without_work(checkpoints, slots):
    shares = replicas_for(checkpoints, slots)
    assert len(shares) == checkpoints and sum(shares) % slots == 0 and max(shares) <= slots


def test_names_and_mistakes(save, monkeypatch):
    save(100)
    Path("runs/a1/global_step_20/actor").mkdir(parents=True)
    [found] = finding.find_checkpoints("runs/*/global_step_*/actor/")
    assert (found.name, found.step) == ("a1_global_step_20", 20)
    monkeypatch.setattr(finding.time, "sleep", lambda _: Path("out/checkpoint-100/more").touch())
    assert finding.find_checkpoints("out/*")[0].note == "its files are changing"
    assert "matches no folder" in fastvllm("sweep", "config.py", "--checkpoints", "no/*").stderr
    assert "in quotes" in fastvllm("sweep", "config.py", "--checkpoints", "out", "runs").stderr


def test_scores_stay_when_only_the_weights_are_pruned_and_damage_spoils_one_row(save):
    weights = save(100) / "model.safetensors"
    save(200)
    sweep("--debug")
    weights.unlink()
    (folder() / "results/checkpoint-200/data.json").write_text("")
    assert "cut short or damaged" in sweep("--debug").stdout
    assert table() == [("100", "50.0", "scored"), ("200", "", "failed")]


def test_two_training_runs_get_two_folders():
    assert finding.split_glob("a/out/checkpoint-*") != finding.split_glob("b/out/checkpoint-*")


@pytest.mark.parametrize(
    "steps",
    [
        {"step-500": 500, "step-1k": 1000, "step-1.5k": 1500},
        {"epoch-0.5": 0.5, "epoch-1.0": 1, "epoch-1.5": 1.5},
        {"m-500-bf16": 500, "m-1000-bf16": 1000, "final": None},
        {"run2_step_10": 10, "run10_step_10": 10, "run2_step_20": 20},
    ],
)
def test_the_step_is_the_number_that_varies(steps):
    found = finding.in_step_order([finding.Checkpoint(name, Path()) for name in reversed(steps)])
    assert [(checkpoint.name, checkpoint.step) for checkpoint in found] == list(steps.items())


def test_two_checkpoints_cannot_share_a_name():
    Path("r/a_b/c").mkdir(parents=True), Path("r/a/b_c").mkdir(parents=True)
    assert "both be a_b_c" in fastvllm("sweep", "config.py", "--checkpoints", "r/*/*").stderr


def save_adapter(folder, base=None):
    Path(folder).mkdir(parents=True)
    Path(folder, "adapter_config.json").write_text(
        json.dumps(dict(r=8, base_model_name_or_path=base))
    )
    write_weights(Path(folder, "adapter_model.safetensors"))
    return Path(folder).absolute()


def test_the_configs_adapter_is_not_put_on_a_whole_checkpoint(save, path, engine):
    old = str(save_adapter("old-1"))
    runs.write_config([runs.model(path, lora_path=old)], [runs.dataset("data", ["Q"])])
    save(100)
    assert sweep("--debug").exit_code == 0 and [spec.lora_path for spec in engine.specs] == [None]


def test_an_adapter_is_known_by_its_weights_and_doubted_if_it_is_anothers(
    save, path, engine, logged
):
    adapter = save_adapter("out/checkpoint-100", base="Qwen/Qwen3-8B")
    shutil.copy(Path(path, "config.json"), adapter)
    (adapter / "chat_template.jinja").write_text("{{ messages }}")
    assert sweep("--debug").exit_code == 0 and engine.specs[0].lora_path == str(adapter)
    assert "trained on Qwen/Qwen3-8B" in str(logged) and "another chat template" in str(logged)


def test_each_group_of_repeats_has_its_own_name_and_mark(save, path, engine):
    exact = dict(eval_cfg=dict(evaluator=dict(type="AccwithDetailsEvaluator")))
    datasets = [
        runs.dataset(
            f"run{repeat}_{name}",
            [dict(question=f"Q{n}", answer=engine.text(digits)) for n in range(20)],
        )
        | exact
        for name, digits in (("old", 1), ("fixed", 2))  # the same prompts, with other golds
        for repeat in (0, 1)
    ]
    runs.write_config([runs.model(path)], datasets)
    save(100), save(200)
    sweep("--debug")
    with (folder() / "sweep.csv").open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["compared_with"] == "checkpoint-100"]
    assert [(row["dataset"], row["score"], row["repeats"], row["differs"]) for row in rows] == [
        ("run0_old and 1 more", "0.0", "2", "worse"),
        ("run0_fixed and 1 more", "100.0", "2", "better"),
    ]


def test_only_what_the_glob_names_is_run_and_a_score_that_leaves_says_why(save, path, engine):
    save(100), save(200)
    sweep("--debug")
    config = Config.fromfile("config.py").to_dict()
    runs.write_config(config["models"], [config["datasets"][0] | dict(n=2)])
    narrower = ["--checkpoints", "out/checkpoint-2*", "-w", folder()]
    result = fastvllm("sweep", "config.py", *narrower, "--debug")
    assert "does not name it, and its earlier score is not for these settings" in result.stdout
    assert (
        table() == [("100", "", "incomplete"), ("200", "0.0", "scored")] and len(engine.specs) == 3
    )


def test_a_watch_says_once_why_it_waits_and_checks_the_data_first(save, monkeypatch):
    (save(100) / "model.safetensors").unlink()
    sleep = Mock(side_effect=[None] * 9 + [KeyboardInterrupt])
    monkeypatch.setattr(finding, "time", Mock(time=time.time, sleep=sleep))
    assert sweep("--debug", "--watch").stdout.count("incomplete; it has no weight files") == 1
    Path("data.jsonl").unlink()
    assert "data: it does not load" in sweep("--debug", "--watch").stderr


@pytest.mark.parametrize("stored_by_release", [False, True])
def test_each_glob_has_its_own_table_and_continues_it(save, engine, stored_by_release):
    def sweep_of(prefix):
        return fastvllm("sweep", "config.py", "--checkpoints", f"out/{prefix}-*", "--debug")

    save(100).rename("out/lrA-100"), save(200).rename("out/lrB-200")
    sweep_of("lrA")
    [first] = tables()
    if stored_by_release:  # which had this name for the folder, and did not record the glob
        assert folder().name == f"out-{digest_json(str(Path('out').resolve())):.6}"
        (folder() / "checkpoints.txt").unlink()
    assert sweep_of("lrB").exit_code == sweep_of("lrA").exit_code == 0
    again, second = tables()
    assert again == first and "lrA" not in second and "lrB-200" in second
    assert len(engine.specs) == 2


@pytest.mark.parametrize("change", ["sampling", "datasets"])
def test_another_config_leaves_the_table_as_it_is(save, path, engine, change):
    save(100)
    sweep("--debug")
    [first], home, config = tables(), folder(), Path("config.py").read_text()
    if change == "sampling":
        Path("config.py").write_text(config + "models[0]['generation_kwargs'] = dict(seed=5)")
    else:
        runs.write_config([runs.model(path)], [runs.dataset("other", ["Q"])])
    assert "holds a sweep of another config" in sweep("--debug", "-w", home).stderr
    assert sweep("--debug").exit_code == 0
    Path("config.py").write_text(config)
    assert sweep("--debug").exit_code == 0 and len(engine.specs) == 2
    assert tables()[0] == first and len(tables()) == 2


def test_two_sweeps_at_once_get_two_folders():
    with (
        claim_folder("out/*", None, lambda run: True) as first,
        claim_folder("out/*", None, lambda run: True) as second,
    ):
        assert first != second


def test_a_sweep_that_scores_nothing_fails(save):
    (save(100) / "model.safetensors").unlink()
    result = sweep("--debug")
    assert result.exit_code == 1 and "No checkpoint has a score" in result.stderr


def test_a_checkpoint_whose_task_was_killed_before_its_report_is_scored(save, engine):
    save(100)
    sweep("--debug")
    shutil.rmtree(folder() / "results")
    (folder() / "fastvllm/checkpoint-100/report.json").unlink()
    assert sweep("--debug").exit_code == 0 and table() == [("100", "50.0", "scored")]
    assert len(engine.specs) == 1
