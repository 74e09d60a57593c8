"""Scheduling for models with sliding-window or linear attention layers."""

from statistics import fmean

import pytest

from opencompass_fastvllm.footprint import Footprint, KVLayerGroup
from opencompass_fastvllm.pool.slot import LOOKAHEAD_PART
from tests.pool.test_scheduling import add
from tests.support.scripted import Bench, ScriptedReplica, count_text

KV_TOKENS = 12_800
SLIDING = Footprint((KVLayerGroup(0.1), KVLayerGroup(0.9, window=128, block=16)), shared=0.1)
LINEAR = Footprint(state=600, shared=0)


def bench_with(footprint, replicas=1):
    options = dict(kv_tokens=KV_TOKENS, max_sequences=1000, footprint=footprint)
    return Bench(replicas, lambda: ScriptedReplica(**options))


@pytest.mark.parametrize(
    ("footprint", "length", "at_once"),
    [(SLIDING, 56, 200), (SLIDING, 2992, 30), (LINEAR, 32, 20), (LINEAR, 2992, 3)],
)
def test_a_replica_is_given_what_fits_at_any_length(footprint, length, at_once):
    bench = bench_with(footprint)
    add(bench, "data", [f"{row:03}".ljust(length - 3) + " 8=" for row in range(400)], cap=8)
    bench.settle()
    assert len(bench.built[0].active) == at_once


@pytest.mark.parametrize("footprint", [SLIDING, LINEAR])
def test_projected_kv_use_follows_growth_and_shared_prefixes_and_returns_to_zero(footprint):
    bench = bench_with(footprint, replicas=2)
    prompts = [f"{'preamble ' * 40}{600 + 9 * row}=" for row in range(150)]
    samples = add(bench, "data", prompts, cap=3000, on_loop="off")
    fullness = []
    while not bench.coordinator.idle:
        bench.step(tokens=50)
        for slot in bench.slots:
            used = slot.kv_used(list(slot.assigned.values()))
            ahead = slot.kv_tokens // LOOKAHEAD_PART + 1
            assert used <= slot.projected <= used + ahead * len(slot.assigned)
            fullness.append(used / KV_TOKENS)
    assert fmean(fullness[:20]) > 0.8
    assert [slot.projected for slot in bench.slots] == [0, 0]
    assert samples[-1].outcome.text == count_text(600 + 9 * 149)


def test_the_mean_while_growing_is_the_mean_over_the_steps():
    footprint = Footprint((KVLayerGroup(0.2), KVLayerGroup(0.8, window=500)), state=70)
    for prompt, output in [(10, 100), (100, 3000), (900, 400)]:
        steps = fmean(footprint.at(prompt + step) for step in range(output + 1))
        assert footprint.while_growing(prompt, output) == pytest.approx(steps, rel=0.002)
