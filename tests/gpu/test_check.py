"""`fastvllm check` on real weights: it passes clean engines, and catches planted faults."""

import json
import subprocess
import sys

import pytest

from opencompass_fastvllm.cli.check import as_json
from opencompass_fastvllm.settings.extensions import OUR_DRAFTS
from opencompass_fastvllm.workflows.check.running import run_check
from tests.gpu.device import needs_fast_path, on_two_ranks

pytestmark = needs_fast_path
# So small that the tests can share a GPU.
SMALL_ENGINE = dict(
    gpu_memory_utilization=0.03, kv_cache_memory_bytes=1 << 29, max_model_len=4096,
    max_num_batched_tokens=2048, max_num_seqs=16,
)  # fmt: skip
AS_ON_ADA = dict(speculative_config=OUR_DRAFTS, attention_backend="fastvllm")


def check(model, **given):
    flags = dict(temperature=0.6, top_p=0.95, context=2048) | SMALL_ENGINE | AS_ON_ADA | given
    words = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    command = [sys.executable, "-m", "opencompass_fastvllm", "check", model, "--json", "--debug"]
    ended = subprocess.run([*command, *words], stdout=subprocess.PIPE, text=True)
    assert ended.returncode in (0, 3)
    print("FIGURES", json.dumps(result := json.loads(ended.stdout)))
    assert result["ok"] == (ended.returncode == 0)
    return result


def assert_passes(result, tokens=20_000):
    assert result["ok"] and not result["self_test"]["problem"]
    assert result["tokens"] >= tokens and result["draft_tokens"] > tokens / 2
    assert result["logprob_error"] < 1.5 * result["plain"]["logprob_error"]


def test_it_passes_the_whole_fast_path(models):
    result = check(models / "wide", pack_weights=True, pack_kv=True, kv_cache_memory_bytes=3 << 29)
    assert_passes(result)
    assert result["tokens_per_second"] > 0 < result["plain"]["tokens_per_second"]


def test_it_passes_at_tensor_parallel_2(models):
    # Ranks that share a GPU take turns at every layer, so this one has few.
    result = check(
        models / "wide-6-layers",
        pack_weights=True,
        pack_kv=True,
        tokens=2400,
        context=512,
        **on_two_ranks(),
    )
    assert_passes(result, tokens=2400)


def test_speculation_keeps_the_distribution_under_penalties(models):
    sampling = dict(
        temperature=0.7, top_p=0.9, top_k=20, min_p=0.02, presence_penalty=1.5,
        frequency_penalty=0.05, logit_bias={260: -1.0},
    )  # fmt: skip
    model = dict(
        path=str(models / "small"), generation_kwargs=sampling, model_kwargs=SMALL_ENGINE,
        max_out_len_override=2048,
    )  # fmt: skip
    result = as_json(run_check(model, 20_000, 2048, print))
    print("FIGURES", json.dumps(result))
    assert result["ok"] and result["model_kwargs"]["speculative_config"] == OUR_DRAFTS
    assert result["draft_tokens"] > 2000


@pytest.mark.parametrize(
    ("fault", "message", "self_test_sees_it"),
    [
        ("TooHot", "do not follow the sampling settings", False),
        ("TooCold", "do not follow the sampling settings", False),
        ("AcceptsEveryDraft", "should never have been drawn", True),
        ("SeesOneTokenAhead", "probabilities are not plain vLLM's", True),
    ],
)
def test_it_catches_a_planted_fault(models, fault, message, self_test_sees_it):
    result = check(models / "small", worker_cls=f"tests.gpu.faults.{fault}")
    assert not result["ok"] and message in result["verdict"]
    assert "Plain vLLM fails this too" not in result["verdict"]
    assert bool(result["self_test"]["problem"]) == self_test_sees_it


@pytest.mark.parametrize("setting", ["quantization", "kv_cache_dtype"])
def test_it_says_how_far_fp8_moves_the_model(models, setting):
    result = check(models / "small", **{setting: "fp8"})
    assert f"With {setting}='fp8', the model moves by" in result["verdict"]
    assert result["kl_divergence"] > 2 * result["plain"]["kl_divergence"]
    assert setting not in result["plain"]["model_kwargs"]
    assert "sampling settings" not in result["verdict"] and not result["self_test"]["problem"]
