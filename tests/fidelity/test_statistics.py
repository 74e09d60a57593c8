"""The statistics, on a made-up model whose tokens are drawn with vLLM's own top-k and top-p."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p

from opencompass_fastvllm.fidelity import verdict
from opencompass_fastvllm.fidelity.distance import Distance, distance
from opencompass_fastvllm.fidelity.outputs import CheckedOutput, DecodingSpeed
from opencompass_fastvllm.fidelity.sampler import SamplerFit, sampler_fit

VOCABULARY, TOP = 300, 32
USUAL = dict(temperature=0.6, top_p=0.95)


def model(seed, outputs, length):
    """Logits with a long tail and with bfloat16's ties. Some places are sure, and some are open."""
    draws = torch.Generator().manual_seed(seed)
    shape = outputs, length, VOCABULARY
    spread = 0.8 + 2.5 * torch.rand(outputs, length, 1, generator=draws)
    logits = -torch.rand(shape, generator=draws).log() * spread
    return logits.bfloat16().float(), draws


def sample(logits, draws, sampling):
    counts, tokens = torch.zeros(len(logits), VOCABULARY), []
    for place in logits.unbind(1):
        place = place - sampling.get("presence_penalty", 0) * (counts > 0)
        place -= sampling.get("frequency_penalty", 0) * counts
        for token, bias in sampling.get("logit_bias", {}).items():
            place[:, token] += bias
        place /= sampling["temperature"] or 1e-4
        chances = place.softmax(-1)
        place[chances < sampling.get("min_p", 0) * chances.amax(-1, keepdim=True)] = -torch.inf
        limits = (
            torch.full([len(place)], sampling[name]) if name in sampling else None
            for name in ("top_k", "top_p")
        )
        chances = apply_top_k_top_p(place, *limits).softmax(-1)
        tokens.append(torch.multinomial(chances, 1, generator=draws))
        counts.scatter_add_(1, tokens[-1], torch.ones(len(place), 1))
    return torch.cat(tokens, 1)


def listed(logits, tokens):
    logprobs = logits.log_softmax(-1).double()
    top = logprobs.topk(TOP)
    own = logprobs.gather(2, tokens[..., None])[..., 0]
    columns = (column.numpy() for column in (tokens, own, top.indices, top.values))
    return [CheckedOutput([], *row) for row in zip(*columns, strict=True)]


def problems(outputs, sampling, reference=None):
    def figures(ours, theirs):
        fit = sampler_fit(ours, sampling, VOCABULARY)
        return verdict.EngineFigures(
            {}, 0, 0, fit, distance(ours, theirs), DecodingSpeed(1, 1, 1), 0
        )

    return " ".join(
        verdict.problems(figures(outputs, reference or outputs), figures(outputs, outputs))
    )


@settings(max_examples=25)
@given(
    st.fixed_dictionaries(
        dict(temperature=st.sampled_from([0, 0.3, 0.6, 1.0, 1.5])),
        optional=dict(
            top_p=st.sampled_from([0.5, 0.8, 0.95, 0.999]),
            top_k=st.sampled_from([1, 5, 20, 50]),
            min_p=st.sampled_from([0.01, 0.2]),
            presence_penalty=st.sampled_from([-0.5, 1.5]),
            frequency_penalty=st.sampled_from([-0.1, 0.3]),
            logit_bias=st.sampled_from([{3: 8.0}, {5: -100.0, 6: 1.0}]),
        ),
    ),
    st.integers(0, 1000),
)
def test_a_right_sampler_passes_under_any_settings(sampling, seed):
    logits, draws = model(seed, 40, 100)
    fit = sampler_fit(listed(logits, sample(logits, draws, sampling)), sampling, VOCABULARY)
    assert fit.outside == 0 and abs(fit.z) < 4 and abs(fit.edge_z) < 4


@pytest.mark.parametrize(
    ("asked", "done"),
    [
        (USUAL, dict(temperature=0.65)),
        (USUAL, dict(temperature=0.55)),
        (USUAL, dict(top_p=1.0)),
        (USUAL, dict(top_p=0.85)),
        (dict(temperature=1.0), dict(temperature=1.05)),
        (USUAL | dict(top_k=3), dict(top_k=20)),
        (USUAL | dict(presence_penalty=1.5), dict(presence_penalty=0)),
        (dict(temperature=0), dict(temperature=0.1)),
    ],
)
def test_a_sampler_that_does_something_else_fails(asked, done):
    logits, draws = model(0, 200, 100)
    outputs = listed(logits, sample(logits, draws, asked | done))
    assert "do not follow the sampling settings" in problems(outputs, asked)


def test_the_distance_is_nearly_the_whole_kl_divergence():
    logits, draws = model(0, 20, 100)
    tokens = sample(logits, draws, USUAL)
    for noise, fails in ((0.02, False), (0.2, True), (5, True)):
        other = logits + noise * torch.randn(logits.shape, generator=draws)
        ours, theirs = listed(logits, tokens), listed(other, tokens)
        exact = (logits.softmax(-1) * (logits.log_softmax(-1) - other.log_softmax(-1))).sum(-1)
        found = distance(ours, theirs)
        assert 0.6 < found.kl_divergence / exact.mean() <= 1.001
        changed = (logits.argmax(-1) != other.argmax(-1)).float().mean().item()
        assert found.top_token_changed == pytest.approx(changed, abs=0.01)
        assert ("not plain vLLM's" in problems(ours, USUAL, theirs)) == fails


def test_two_engines_that_are_wrong_alike_fail():
    wrong = verdict.EngineFigures({}, 0, 0, SamplerFit(0, 0, 0), Distance(2, 1, 0.6), None, 0)
    assert "disagrees with itself" in verdict.problems(wrong, wrong, is_quantised=True)[0]


def test_log_probabilities_that_are_not_numbers_fail():
    logits, draws = model(0, 2, 50)
    clean = listed(logits, sample(logits, draws, USUAL))
    broken = [output._replace(top_logprobs=output.top_logprobs * np.nan) for output in clean]
    assert "KL divergence is nan" in problems(broken, USUAL, clean)
