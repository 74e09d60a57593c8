from array import array

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import scaling
from opencompass_fastvllm.pool.prefixes import shared_prefixes
from opencompass_fastvllm.pool.source import Job, Source
from opencompass_fastvllm.replicas.protocol import Ready
from tests.support.scripted import Bench, ScriptedReplica, count_text, samples_for


def add(bench, name, prompts, **options):
    samples = samples_for(prompts, **options)
    bench.coordinator.add(Job(Source(name), samples))
    return samples


def started(replica):
    return [bytes(list(request.tokens)).decode() for request in replica.requests]


@pytest.mark.parametrize(("kv_tokens", "each"), [(70_000, 135), (2200, 104)])
def test_short_prompts_are_not_all_assigned_at_once(kv_tokens, each):
    """Each sample reserves 512 tokens ahead, or a 128th of a small cache."""
    bench = Bench(2, lambda: ScriptedReplica(kv_tokens=kv_tokens, max_sequences=1000))
    add(bench, "data", [f"{500 + row}=" for row in range(400)], cap=600)
    bench.settle()
    assert [len(replica.active) for replica in bench.built] == [each, each]


@pytest.mark.parametrize(
    ("tokens", "kv_tokens", "ahead"),
    [(1000, 200_000, 512), (8000, 200_000, 1000), (8000, 80_000, 625)],
)
def test_the_reserve_grows_with_finished_outputs_and_not_with_a_guess(tokens, kv_tokens, ahead):
    bench = Bench(build=lambda: ScriptedReplica(window=9000, kv_tokens=kv_tokens))
    add(bench, "aime", ["9000="] * 800, cap=tokens, on_loop="off")
    bench.settle()
    [slot] = bench.slots

    def reserves():
        return [pending.reach - pending.sample.length for pending in slot.assigned.values()]

    assert set(reserves()) == {512}
    bench.step(tokens=tokens)
    assert slot.samples and max(reserves()) == ahead


def test_the_first_replica_to_start_leaves_the_others_their_share():
    bench = Bench(4)
    add(bench, "data", [f"{row}=" for row in range(40)])
    bench.settle()
    assert [len(replica.active) for replica in bench.built] == [10] * 4


def test_long_datasets_start_first_by_name_and_then_by_what_they_write():
    bench = Bench(build=lambda: ScriptedReplica(max_sequences=1, window=30_000))
    options = dict(cap=20_000, on_loop="off")
    add(bench, "gsm8k", [f"gsm {row} 3000=" for row in range(3)], **options)
    add(bench, "aime", [f"aime {row} 1=" for row in range(60)], **options)
    bench.finish(tokens=1000)
    order = [prompt.split()[0] for prompt in started(bench.built[0])]
    assert order[0] == order[-1] == "aime"


def test_earlier_repeats_go_first_and_later_ones_lead_with_their_longest():
    bench = Bench(build=lambda: ScriptedReplica(max_sequences=1))
    prompts = ["30=", "10=", "90=", "20=", "5=", "6="]
    repeats = add(bench, "a", prompts * 2) + add(bench, "b", prompts)
    bench.finish()
    order = started(bench.built[0])
    assert order[:6] == prompts and sorted(order[6:12]) == sorted(prompts)
    assert order[6:9] == order[12:15] == ["90=", "30=", "20="]
    assert all(sample.outcome for sample in repeats)


def test_prompts_with_a_long_shared_prefix_stay_together_and_pay_for_it_once():
    bench = Bench(2, lambda: ScriptedReplica(kv_tokens=3000))
    bench.coordinator.fleet.start()
    bench.settle()
    add(bench, "data", [f"{'ab'[row % 2] * 2000} {row}=" for row in range(16)], cap=50)
    bench.settle()
    firsts = [{prompt[0] for prompt in started(replica)} for replica in bench.built]
    assert firsts == [{"a"}, {"b"}]
    assert [len(replica.active) for replica in bench.built] == [8, 8]


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 600), st.integers(0, 600))))
def test_a_prefix_group_really_shares_its_tokens(shapes):
    prompts = [array("i", [head] * a + [9] * b) for head, a, b in shapes]
    groups = shared_prefixes(prompts)
    for prompt, group in zip(prompts, groups, strict=True):
        if group:
            assert prompt[: group.tokens] == prompts[group.first_row][: group.tokens]


def test_in_the_tail_waiting_samples_move_to_the_idle_replica():
    bench = Bench(2, lambda: ScriptedReplica(max_sequences=2))
    samples = add(bench, "data", ["500="] * 4, cap=600)
    bench.events.pop()  # the second replica is slow to start
    for _ in range(70):
        bench.step()
    assert len(bench.built[0].active) == 4
    bench.built[1].emit(bench.built[1].capacity)
    bench.step()
    bench.step()
    assert [len(replica.active) for replica in bench.built] == [2, 2]
    bench.finish()
    assert {sample.outcome.text for sample in samples} == {count_text(500)}


@settings(max_examples=25)
@given(
    lengths=st.lists(st.integers(1, 3000), min_size=1, max_size=30),
    replicas=st.integers(1, 4),
    kv_tokens=st.integers(3200, 9000),
)
def test_with_preemption_the_run_ends_within_a_list_schedulers_bound(lengths, replicas, kv_tokens):
    datasets = {"data": lengths}
    seconds = scaling.pooled_seconds(datasets, replicas, Ready(40_000, kv_tokens, 1024))
    bound = scaling.bound_seconds(datasets, replicas, kv_tokens)
    assert 0.99 * bound <= seconds <= 4 * bound + 2 * len(lengths)


def test_a_prompt_that_is_too_long_holds_nothing_up():
    bench = Bench(build=lambda: ScriptedReplica(window=500, kv_tokens=20_000))
    add(bench, "data", ["90=", "x" * 30_000] * 10, cap=100)
    bench.settle()
    assert len(bench.built[0].active) == 10
