"""`fastvllm check` over engines that sample from a made-up model. tests/gpu has real ones."""

import json

import pytest
import torch
from click.testing import CliRunner

from opencompass_fastvllm.cli.main import main
from opencompass_fastvllm.fidelity.outputs import DecodingSpeed
from opencompass_fastvllm.replicas.protocol import Died, ProbeReply, Ready, SelfTest
from opencompass_fastvllm.settings.extensions import ours_among
from opencompass_fastvllm.workflows.check import engines, running
from tests.fidelity.test_statistics import listed, model, sample
from tests.support.machines import H100, L20
from tests.support.runs import dataset

SAMPLED = ["--temperature", "0.6", "--top-p", "0.95", "--max-tokens", "32768"]


class MadeUpEngine:
    """Its logits depend on nothing but the prompt's length."""

    too_hot, self_test, dies = 0, "", False

    def __init__(self, spec, started):
        self.kwargs, self.requests, self.closed = spec.kwargs, [], False
        self.is_ours = bool(ours_among(spec.kwargs))
        assert all(engine.closed for engine in started) and not spec.needs_self_test
        started.append(self)

    def start(self, emit):
        self.emit = emit
        kv_tokens = 135_000 if self.is_ours else 80_000
        ready = Ready(self.kwargs.get("max_model_len", 131_072), kv_tokens, 128)
        emit(Died("CUDA out of memory") if self.dies else ready)

    def close(self):
        self.closed = True

    def call(self, function, *arguments):
        self.emit(ProbeReply(getattr(self, function.partition(":")[2])(*arguments)))

    def run(self):
        return SelfTest(self.self_test)

    def draft_tokens(self):
        return 9 * self.is_ours

    def logits(self, prompt, length):
        logits, draws = model(len(prompt), 1, length)
        rounding = 0.15 if "kv_cache_dtype" in self.kwargs else 0.02
        return logits + rounding * torch.randn(logits.shape), draws

    def generate(self, requests, top, at_once):
        outputs = []
        for request in requests:
            self.requests.append(request)
            logits, draws = self.logits(request.tokens, request.sampling["max_tokens"])
            sampling = dict(request.sampling)
            sampling["temperature"] += self.too_hot * self.is_ours
            tokens = sample(logits.transpose(0, 1), draws.manual_seed(request.id), sampling).T
            outputs += [listed(logits, tokens)[0]._replace(prompt=request.tokens)]
        return outputs

    def read(self, outputs):
        return [
            listed(
                self.logits(output.prompt, len(output.tokens))[0], torch.tensor(output.tokens)[None]
            )[0]
            for output in outputs
        ]

    def decoding_speed(self, requests):
        self.requests += requests
        return DecodingSpeed(50.0 * len(requests), 1.7 if self.is_ours else 1.0, len(requests))


@pytest.fixture
def check(qwq, path, engine, monkeypatch, tmp_path):
    started = []
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))  # the engines' log outlives the command
    monkeypatch.setattr(engines, "LocalReplica", lambda spec, _: MadeUpEngine(spec, started))
    monkeypatch.setattr(running, "launch_ahead", lambda _: None)
    torch.manual_seed(0)
    qwq(L20)

    def run(*flags):
        return CliRunner().invoke(main, ["check", path, *flags], catch_exceptions=False)

    run.started = started
    return run


def test_a_clean_engine_passes_and_its_gain_is_measured(check):
    result = check(*SAMPLED, "--json")
    answer, (ours, plain) = json.loads(result.stdout), check.started
    assert result.exit_code == 0 and answer["ok"] and 20_000 <= answer["tokens"] < 22_000
    assert (answer["sequences"], answer["plain"]["sequences"], answer["gain"]) == (14, 8, 1.75)
    assert len(ours_among(ours.kwargs)) == 4 and plain.kwargs["tensor_parallel_size"] == 2
    assert ours.requests[:-14] == plain.requests[:-8] and len(ours.requests[-1].tokens) == 8192
    assert (
        len({tuple(request.tokens[:64]) for request in ours.requests[-14:]}) == 14
    )  # they share no KV


def test_it_checks_the_settings_that_eval_would_use(check, path, engine):
    flags = ["--max-tokens", "16384", "--max-num-batched-tokens", "2048"]
    check(*flags, "--tokens", "100")
    questions = dataset("aime2024", ["say 3"])["path"]
    assert CliRunner().invoke(main, ["eval", path, questions, "--debug", *flags]).exit_code == 0
    checked, run = check.started[0].kwargs, engine.specs[0].kwargs
    assert checked == run | dict(max_logprobs=32)


def test_a_wrong_temperature_fails_with_a_plain_verdict(check, monkeypatch):
    monkeypatch.setattr(MadeUpEngine, "too_hot", 0.05)
    result = check(*SAMPLED)
    assert result.exit_code == 3 and "tokens per second" in result.stdout
    assert "do not follow the sampling settings" in result.stdout
    assert result.stdout.splitlines()[-1].startswith("FAILED")


def test_a_failed_self_test_fails_it(check, monkeypatch):
    monkeypatch.setattr(MadeUpEngine, "self_test", "it is off")
    result = check("--tokens", "100")
    assert result.exit_code == 3 and "The engine's self-test failed: it is off." in result.stdout


def test_fp8_is_set_against_the_unquantised_model(check):
    result = check(*SAMPLED, "--kv-cache-dtype", "fp8", "--tokens", "2000")
    assert result.exit_code == 3 and "With kv_cache_dtype='fp8', the model moves" in result.stdout
    assert "kv_cache_dtype" not in check.started[1].kwargs


@pytest.mark.parametrize("window", [256, 2048])
def test_every_request_fits_a_short_context_length(check, window):
    assert check("--max-model-len", str(window), "--tokens", "4000").exit_code == 0
    for engine in check.started:
        longest = max(
            len(request.tokens) + request.sampling["max_tokens"] for request in engine.requests
        )
        assert longest <= engine.kwargs["max_model_len"] <= window


def test_a_model_that_fits_only_when_quantised_is_refused_before_any_engine(check, qwq):
    qwq(H100, [20_000])
    result = check("--quantization", "fp8")
    assert result.exit_code == 1 and "needs the unquantised model too" in result.stderr
    assert not check.started


def test_an_engine_that_dies_is_an_error_with_its_cause(check, monkeypatch):
    monkeypatch.setattr(MadeUpEngine, "dies", True)
    result = check()
    assert result.exit_code == 1 and "out of memory" in result.stderr and check.started[0].closed


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["gsm8k"], "one model and no task"), (["--kv-cache-dtyp", "fp8"], "'kv_cache_dtype'?")],
)
def test_slips_are_named(check, flags, message):
    result = check(*flags)
    assert result.exit_code in (1, 2) and message in result.stderr
