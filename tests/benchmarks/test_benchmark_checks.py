import json
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from transformers import AutoTokenizer

from benchmarks import arms, probes, replay, table
from benchmarks.arms import checked_tokens, step_bound
from benchmarks.deadline import run_for
from benchmarks.outputs import Traces
from benchmarks.shapes import VOCABULARY
from benchmarks.stage import stage
from benchmarks.whole_run import whole_run
from benchmarks.workloads import BARE, OURS, Workload
from opencompass_fastvllm.settings.extensions import ours_among

WORKLOAD = Workload(
    "tiny", {"d": [list("abc"), list("xxxxxx")]}, 6, {}, 2, {}, frozenset([("d", 1)])
)
ORPHANED_ENGINE = "setsid sh -c '(sleep 99 & echo $! > engine); sleep 99' & wait"


def tokens(*rows):
    keys = ("prediction", "output_tokens", "finish_reason")
    rows = [dict(zip(keys, row, strict=True)) for row in rows]
    Path("d.json").write_text(json.dumps(dict(enumerate(rows))))
    return checked_tokens(OURS, WORKLOAD, Path("d.json"))


def test_an_arm_must_say_the_whole_script_unless_it_cuts_a_real_loop():
    whole, cut = ("abc", 4, "stop"), ("xx", 2, "loop")
    assert tokens(whole, ("xxxxxx", 6, "length")) == 10 and tokens(whole, cut) == 6
    for rows in [(("ab", 2, "loop"), cut), (("abd", 4, "stop"), cut), (whole, ("xx", 2, "stop"))]:
        with pytest.raises(SystemExit, match="left the script"):
            tokens(*rows)


def test_the_step_bound_is_the_kv_area_or_the_longest_output():
    assert (step_bound(WORKLOAD, 3), step_bound(WORKLOAD, 99)) == (14, 6)


def test_waiting_for_requests_is_told_apart_from_a_slow_step():
    rows = [(0.0, 0, 2, 20, 0), (3.0, 0, 2, 2, 1), (3.5, 0, 1, 1, 0), (9.0, 5, 1, 9, 0), (0,) * 5]
    np.array(rows, probes.STEP).tofile("1.steps")
    Path("kv_tokens").write_text("64")
    found = probes.summary(Path())
    assert (found["steps"], found["computed_tokens"], found["preemptions"]) == (4, 32, 1)
    assert (found["idle_seconds"], found["stalled_seconds"]) == (5, 3)
    assert (probes.last_step_at(Path()), probes.last_step_at(Path("nothing"))) == (9, 0)


def test_a_self_test_is_start_up_and_not_generation():
    rows = [(1.0, 0, 8, 72, 0), (5.0, 4, 2, 20, 0), (5.5, 0, 2, 2, 0)]
    np.array(rows, probes.STEP).tofile("1.steps")
    Path("kv_tokens").write_text("64")
    found = probes.summary(Path(), since=4)
    assert (found["steps"], found["computed_tokens"], found["idle_seconds"]) == (2, 22, 0)


def test_whole_run_replays_real_token_ids_with_the_kv_of_two_l20s(public_data, model_path):
    Path("tokenizer.json").symlink_to(Path(model_path, "tokenizer.json"))
    for file in public_data.glob("traces/qwq_*.jsonl"):
        Path(file.name).symlink_to(file)
    workload = whole_run(Traces(Path(), ""))
    stage(workload, Path("staged"))
    tokenizer = AutoTokenizer.from_pretrained("staged/tokenizer")
    rows = map(json.loads, Path("staged/data/qwq.jsonl").read_bytes().splitlines())
    for row, output in zip(rows, workload.datasets["qwq"], strict=True):
        prompt = tokenizer.apply_chat_template(row["messages"], return_dict=False)
        script = replay._rest_of_script(Path("staged/model"), prompt)
        assert tokenizer.decode(script, skip_special_tokens=True) == "".join(output)
        assert len(prompt) <= workload.prompt_tokens and len(script) == len(output) + 1 > 7000
    stock, ours = (workload.arms[name].engine for name in ("stock", "fastvllm"))
    assert stock["kv_cache_memory_bytes"] / (12 * 8 * 512) == pytest.approx(80_000, rel=0.02)
    assert ours["kv_cache_memory_bytes"] / (12 * 8 * 386) == pytest.approx(189_000, rel=0.02)
    assert len(ours_among(ours)) == 4


def test_dummy_logits_are_as_peaked_as_a_real_models():
    torch.manual_seed(0)
    head = torch.randn(VOCABULARY, 128) * replay.spread_of(VOCABULARY, 128)
    hidden = torch.randn(20, 128)  # vLLM gives the last norm dummy weights of 1
    chances = (hidden @ head.T / 0.6).softmax(-1).topk(64).values
    assert chances.sum(-1).min() > 0.95 and replay.spread_of(5120, 128) == replay.SPREAD


def test_an_arm_past_its_limit_is_stopped_with_its_engine():
    assert run_for(60, ["true"])[0]
    with pytest.raises(subprocess.CalledProcessError):
        run_for(60, ["false"])
    assert not run_for(2, ["sh", "-c", ORPHANED_ENGINE])[0]
    engine = int(Path("engine").read_text())
    assert not psutil.pid_exists(engine) or psutil.Process(engine).status() == psutil.STATUS_ZOMBIE


def test_the_table_gives_only_bounds_for_an_unfinished_arm():
    ours, theirs = dict(generation_seconds=100), dict(generation_seconds=309, stalled_seconds=9)
    stopped = dict(generation_seconds=299.9, unfinished=True)
    assert (table.measure(theirs), table.gain(ours, theirs)) == ("300.0 s", "3.00×")
    assert (table.measure(stopped), table.gain(ours, stopped)) == ("over 299 s", "over 3.00×")


def test_the_docs_show_the_recorded_results():
    assert table.table() in table.PAGE.read_text(encoding="utf-8")


@pytest.mark.parametrize(("written", "outcome"), [(True, "tokens"), (False, "unfinished")])
def test_a_stopped_arm_is_unfinished_unless_it_was_only_shutting_down(
    monkeypatch, written, outcome
):
    def stop_after_one_step(limit, command, cwd, env):
        (cwd / "started").write_text("5")
        (cwd / "kv_tokens").write_text("64")
        np.array([(7.0, 0, 2, 20, 0)], probes.STEP).tofile(cwd / "1.steps")
        if written:
            (folder := cwd / "run/predictions/model").mkdir(parents=True)
            rows = {0: dict(prediction="abc"), 1: dict(prediction="xxxxxx")}
            (folder / "d.json").write_text(json.dumps(rows))
        return False, 9.0

    monkeypatch.setattr(arms, "run_for", stop_after_one_step)
    result = arms.run_arm("bare", replace(WORKLOAD, arms={"bare": BARE}), Path(), 9)
    assert result.keys() & {"tokens", "unfinished"} == {outcome}
    assert written or result["generation_seconds"] == 2
    json.dumps(result, allow_nan=False)
