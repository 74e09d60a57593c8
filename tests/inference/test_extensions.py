"""How a run on vLLM 0.35 comes to use drafts and packed weights, on scripted engines."""

import json
from pathlib import Path

import pytest
from packaging.version import Version

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.replicas import installed
from opencompass_fastvllm.replicas.protocol import Died, Measured
from opencompass_fastvllm.settings.extensions import OUR_DRAFTS, ours_among
from tests.inference.test_tuning import H100, L20, aime, qwq  # noqa: F401
from tests.support.runs import column, opencompass, pooled, report
from tests.support.scripted import RunningReplica

DRAFTS, ATTENTION, PACK = "speculative_config", "attention_backend", "pack_weights"


@pytest.fixture
def run(qwq, path, engine, monkeypatch):  # noqa: F811
    """Gives the arguments of each engine that was started."""
    file = Path(path, "config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | dict(torch_dtype="bfloat16")))

    def on(card=L20, datasets=("aime",), **kwargs):
        cards = 2 if card == L20 else 1
        config = qwq(card, [0] * cards, tensor_parallel_size=cards, **kwargs)
        monkeypatch.setattr(installed, "gpu_build", lambda: Version("0.35.0"))
        opencompass([config], list(map(aime, datasets)), infer=pooled(1))
        return [spec.kwargs for spec in engine.specs]

    return on


@pytest.mark.parametrize(
    ("given", "ours"),
    [
        ({}, {DRAFTS, ATTENTION, PACK}),
        (dict(card=H100), {DRAFTS, PACK}),
        (dict(pack_weights=False), {DRAFTS, ATTENTION}),
        (dict(speculative_config=None), {PACK}),
        (dict(speculative_config=dict(method="suffix")), {PACK}),
        (dict(attention_backend="FLASHINFER"), {PACK}),
        (dict(enforce_eager=True), {PACK}),
        (dict(quantization="fp8"), {DRAFTS, ATTENTION}),
    ],
)
def test_they_are_chosen_around_what_the_user_set(run, given, ours):
    [kwargs] = run(**given)
    assert ours_among(kwargs) == ours and "gpu_memory_utilization" not in kwargs
    assert all(kwargs[name] == value for name, value in given.items() if name != "card")


def test_weights_that_cannot_be_packed_run_as_before_and_the_log_says_why(run, logged):
    [kwargs] = run(dtype="float16")
    assert PACK not in kwargs and any("the weights are not bfloat16" in line for line in logged)


@pytest.mark.parametrize(
    ("broken", "left"),
    [({ATTENTION}, {PACK}), ({PACK}, {DRAFTS, ATTENTION}), ({DRAFTS, PACK}, set())],
)
def test_only_what_fails_is_given_up(run, engine, monkeypatch, broken, left):
    start = RunningReplica.start

    def picky(replica, emit):
        fails = broken & ours_among(engine.specs[-1].kwargs)
        return emit(Died("no")) if fails else start(replica, emit)

    monkeypatch.setattr(RunningReplica, "start", picky)
    tried = run(datasets=("aime", "next"))
    assert ours_among(tried[-1]) == left and len(column("aime")) == 60
    assert len({kwargs["max_model_len"] for kwargs in tried}) == 1


def test_a_run_resumes_across_packing_and_drafts(run):
    run()
    Path(next(Path().glob("**/predictions/*/aime.json"))).unlink()
    run(pack_weights=False, speculative_config=None)
    assert (report()["generated_samples"], report()["resumed_samples"]) == (0, 60)


def test_the_report_gives_what_the_engine_measured(run, monkeypatch, logged):
    start = RunningReplica.start

    def measuring(replica, emit):
        start(replica, emit)
        emit(Measured(180, 100, plain_ms=50, drafting_ms=60, packed_matrices=256))

    monkeypatch.setattr(RunningReplica, "start", measuring)
    run()
    [replica] = report()["replicas"]
    assert (replica["tokens_per_step"], replica["draft_gain"]) == (1.8, 1.5)
    assert any("1.80 tokens a step" in line and "256 matrices" in line for line in logged)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        (dict(pack_weights=True), "needs a GPU and vLLM 0.35"),
        (dict(speculative_config=OUR_DRAFTS), "needs a GPU and vLLM 0.35"),
        (dict(pack_weights=True, quantization="fp8"), "Remove one of them"),
    ],
)
def test_asking_for_what_cannot_be_had_is_refused(monkeypatch, kwargs, message):
    monkeypatch.setattr(installed, "gpu_build", lambda: Version("0.26.0"))
    with pytest.raises(ConfigError, match=message):
        installed.check_engine_kwargs(kwargs)
