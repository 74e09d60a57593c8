import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from opencompass_fastvllm.results.scores import Score
from opencompass_fastvllm.workflows.sweep import trackers
from opencompass_fastvllm.workflows.sweep.finding import Checkpoint, find_checkpoints, in_step_order
from tests.real.test_ray import ISOLATED
from tests.support.commands import fastvllm
from tests.workflows.test_sweep import folder, save, sweep, table  # noqa: F401

# ruff: noqa: F811


def tensorboard_log(tag="data/accuracy"):
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    files = sorted((folder() / "tensorboard").iterdir())
    events = [event for file in files for event in LegacyEventFileLoader(str(file)).Load()]
    values = [(event.step, value) for event in events for value in event.summary.value]
    return [(step, value.simple_value) for step, value in values if value.tag == tag]


def test_tensorboard_has_each_step_once_and_in_order_after_a_resume(save):
    pytest.importorskip("tensorboard")
    save(1000)
    sweep("--debug", "--log-to", "tensorboard")
    assert tensorboard_log() == [(1000, 25)]
    save(100)
    sweep("--debug", "--log-to", "tensorboard")
    assert tensorboard_log() == [(100, 50), (1000, 25)]
    assert tensorboard_log("data/cut") == [(100, 0), (1000, 0)]


WANDB_COMMANDS = """
from pathlib import Path
from opencompass_fastvllm.storage.run_folder import RunFolder
from opencompass_fastvllm.workflows.sweep.trackers import WeightsAndBiases

late = {500: {"data/accuracy": 10.0}, 1000: {"data/accuracy": 25.0}}  # 500 was sent before
early = {100: {"data/accuracy": 50.0}}
for rounds in ([late, late], [late, late | early, late | early]):
    tracker = WeightsAndBiases(RunFolder(Path("sweep").absolute()))
    for points in rounds:
        tracker.update(points)
    tracker.close()
"""


def wandb_records(file):
    """Read W&B's offline log: a header, and then records that each have seven bytes in front."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, place = file.read_bytes(), 7
    assert len(data) < 1 << 15  # no record is split over blocks
    while place < len(data):
        end = place + 7 + int.from_bytes(data[place + 4 : place + 6], "little")
        yield Record.FromString(data[place + 7 : end])
        place = end


def test_wandb_gets_each_score_once_in_one_run_and_no_command_line():
    pytest.importorskip("wandb")
    try:
        subprocess.run([*ISOLATED, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("no loopback-only network namespace: it needs root, unshare and ip")
    Path("sweep").mkdir()
    shutil.copy(Path(__file__).parents[1] / "fixtures/wandb-1.json", "sweep/wandb.json")
    env = dict(
        WANDB_PROJECT="p", WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", HOME=str(Path.cwd())
    )
    command = [*ISOLATED, sys.executable, "-c", WANDB_COMMANDS, "--hf-token=hf_private"]
    subprocess.run(command, env=os.environ | env, check=True, timeout=300)
    files = sorted(Path("sweep/wandb").glob("offline-run-*/*.wandb"))
    records = [record for file in files for record in wandb_records(file)]
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in history.item}
        for history in (record.history for record in records if record.HasField("history"))
    ]
    keys = ("_step", "checkpoint_step", "data/accuracy")
    assert [[row[key] for key in keys] for row in rows] == [[1, 1000, 25], [2, 100, 50]]
    assert {record.run.run_id for record in records if record.HasField("run")} == {"0123456789ab"}
    assert not any(b"hf_private" in file.read_bytes() for file in files)


@pytest.mark.parametrize(
    ("names", "steps", "stepless"),
    [
        (["step-1k", "step-5", "final"], [5, 1000], ["final"]),
        (["a_step-5", "b_step-5", "b_step-6"], [6], ["a_step-5", "b_step-5"]),
        (["m-500-bf16"], [], ["m-500-bf16"]),
        (["m-500-bf16", "m-600-bf16"], [500, 600], []),
        (["epoch-0.5", "epoch-1"], [1], ["epoch-0.5"]),
    ],
)
def test_no_score_is_logged_at_a_step_that_is_not_surely_its_own(names, steps, stepless):
    score = Score("data", ["data"], "accuracy", 50, None, None, 4, 1, 1, 0, 0, 0)
    found = in_step_order([Checkpoint(name, Path(), scores=[score]) for name in names])
    points, left_out = trackers.points_of(found)
    assert (list(points), left_out) == (steps, stepless)


def test_a_missing_library_is_named_before_any_work(monkeypatch):
    monkeypatch.setattr(trackers, "find_spec", lambda name: None)
    assert "pip install wandb" in sweep("--log-to", "wandb").stderr


def shards(step):
    actor = Path(f"my run/global_step_{step}/actor").absolute()
    (actor / "huggingface").mkdir(parents=True)
    for name in ("model_world_size_2_rank_0.pt", "huggingface/config.json", "../data.pt"):
        (actor / name).write_text("{}")
    return actor


@pytest.mark.parametrize("level", ["", "/actor", "/actor/huggingface"])
def test_verls_shards_fail_with_the_command_that_merges_them(save, level):
    actor = shards(10)
    result = fastvllm("sweep", "config.py", "--checkpoints", f"my run/global_step_*{level}")
    command = shlex.split(result.stdout.split("`")[-2])
    assert result.exit_code == 1 and command[:4] == ["python", "-m", "verl.model_merger", "merge"]
    assert command[-4:] == ["--local_dir", str(actor), "--target_dir", str(actor / "huggingface")]


def test_the_same_glob_scores_what_was_merged_and_keeps_it_when_verl_prunes(save, engine):
    actor, arguments = shards(10), ["--checkpoints", "my run/global_step_*", "--debug"]
    shutil.copytree(save(100), actor / "huggingface", dirs_exist_ok=True)
    assert not fastvllm("sweep", "config.py", *arguments).exit_code
    assert [spec.path for spec in engine.specs] == [str(actor / "huggingface")]
    shutil.rmtree(actor)
    assert not fastvllm("sweep", "config.py", *arguments).exit_code
    assert table() == [("10", "50.0", "scored")]


def test_verls_adapter_is_chosen_over_the_base_weights_beside_it(save):
    actor = shards(10)
    shutil.copytree(save(100), actor / "huggingface", dirs_exist_ok=True)
    (actor / "lora_adapter").mkdir()
    (actor / "lora_adapter/adapter_config.json").write_text("{}")
    assert find_checkpoints("my run/*")[0].folder == actor / "lora_adapter"
