"""Real GSM8K rows on real weights get the fast path without asking for it.

The engine measures the GPU's free memory, so nothing else may start or stop on it meanwhile.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from mmengine.config import Config

from opencompass_fastvllm.settings.extensions import OUR_DRAFTS
from tests.gpu.device import needs_fast_path

pytestmark = needs_fast_path
ROWS = 16
# The model's 4 GiB of weights then leave its KV cache as short as QwQ's is on two L20s.
ROOM_BYTES = 9 << 30


def report_in(folder):
    [file] = Path(folder).glob("*/fastvllm/*/report.json")
    report = json.loads(file.read_bytes())
    [task], [replica] = report["tasks"].values(), report["replicas"]
    print("FIGURES", json.dumps(dict(engine=task["engine"], replica=replica)))
    assert task["engine"]["speculative_config"] == OUR_DRAFTS and task["engine"]["pack_weights"]
    assert task["engine"]["pack_kv"]
    assert "fast_path_off" not in task and report["generated_samples"] == ROWS
    assert replica["tokens_per_step"] > 1 and replica["packed_matrices"] and not replica["restarts"]
    [self_test] = replica["self_tests"]
    assert self_test["passed"] and self_test["seconds"] <= 20
    return task["engine"]


@pytest.mark.usefixtures("public_data")
def test_under_eval_and_under_plain_opencompass(models):
    share = round(ROOM_BYTES / torch.cuda.get_device_properties(0).total_memory, 3)
    flags = f"--limit {ROWS} --max-tokens 16384 --temperature 0.6 --top-p 0.95"
    flags += f" --gpu-memory-utilization {share}"
    command = [sys.executable, "-m", "opencompass_fastvllm", "eval", models / "wide", "gsm8k"]
    scores = subprocess.check_output([*command, *flags.split(), "-w", "eval", "--json"], text=True)
    print("FIGURES", json.dumps(json.loads(scores)))
    assert "gsm8k" in scores
    chosen = report_in("eval")

    config = Config.fromfile(next(Path("eval").glob("*/config.py"))).to_dict()
    Config({key: config[key] for key in ("models", "datasets")}).dump("plain.py")
    command = [sys.executable, "-m", "opencompass.cli.main", "plain.py", "-w", "plain"]
    subprocess.run([*command, "-m", "infer"], check=True)
    assert report_in("plain") == chosen
