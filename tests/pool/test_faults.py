from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opencompass_fastvllm.errors import EngineError
from opencompass_fastvllm.pool import fleet
from opencompass_fastvllm.replicas.protocol import Died
from tests.pool.test_coordinator import submit, texts
from tests.support.scripted import Bench, ScriptedReplica, count_text


@given(
    lengths=st.lists(st.integers(0, 120), min_size=1, max_size=20),
    replicas=st.integers(1, 4),
    crashes=st.lists(st.tuples(st.integers(1, 15), st.integers(0, 3)), max_size=2),
)
def test_crashes_lose_no_token_and_repeat_none(lengths, replicas, crashes):
    bench = Bench(replicas, lambda: ScriptedReplica(max_sequences=3))
    job, samples = submit(bench, lengths)
    for steps, victim in crashes:
        for _ in range(steps):
            bench.step(tokens=3)
        bench.slots[victim % replicas].replica.die()
    bench.finish()
    assert job.error is None
    assert texts(samples) == [count_text(length) for length in lengths]
    assert bench.generated == sum(lengths) + len(lengths)


def test_a_sample_with_a_presence_penalty_starts_again():
    bench = Bench()
    _, samples = submit(bench, [50], sampling={"presence_penalty": 1.0})
    bench.step(tokens=20)
    bench.built[0].die()
    bench.finish()
    assert bytes(list(bench.built[1].requests[0].tokens)) == b"50="
    assert texts(samples) == [count_text(50)]


def test_a_stalled_replica_is_replaced(logged):
    bench = Bench(2)
    _, samples = submit(bench, [50, 50])
    bench.step()
    bench.built[0].step = lambda tokens: None
    bench.finish(tokens=1)
    assert texts(samples) == [count_text(50)] * 2
    assert any("replica-0 died" in line and "sent no token for 600 s" in line for line in logged)


@pytest.mark.parametrize("replicas", [1, 3])
@pytest.mark.parametrize("fatal_at", [0, 40])
@pytest.mark.parametrize("poisoned", [[3], [0, 1, 2], [0, 25, 39]])
def test_samples_that_keep_killing_replicas_are_named_and_the_rest_finish(
    replicas, fatal_at, poisoned, logged
):
    class CrashesOnPoison(ScriptedReplica):
        def step(self, tokens=1):
            for request in self.requests:
                rest, _ = self.active.get(request.id, (None, None))
                is_poison = bytes(list(request.tokens[:3])) == b"777"
                if is_poison and rest and 778 - len(rest) >= fatal_at:
                    return self.die("illegal memory access")
            return super().step(tokens)

    bench = Bench(replicas, CrashesOnPoison)
    job, samples = submit(bench, [777 if row in poisoned else 300 for row in range(40)])
    other, _ = submit(bench, [200])
    bench.finish()
    assert "of data keeps killing the engine" in str(job.error) and other.error is None
    assert sorted(int(line.split()[1]) for line in logged if "keeps killing" in line) == poisoned
    assert [row for row, sample in enumerate(samples) if not sample.outcome] == poisoned


def test_a_bad_gpu_is_blamed_on_no_sample():
    bench = Bench(2)
    job, _ = submit(bench, [300] * 100)
    while not job.done.is_set():
        bench.step(tokens=5)
        if bench.slots[0].assigned:
            bench.slots[0].replica.die("Xid 79")
    assert job.error is None and bench.slots[0].restarts >= 2


def test_two_unrelated_crashes_cost_little():
    bench = Bench(build=lambda: ScriptedReplica(max_sequences=256))
    submit(bench, [200] * 256)
    for _ in range(2):
        bench.step()
        bench.slots[0].replica.die()
    bench.finish(tokens=1)
    assert bench.now < 1000


def test_restarts_are_bounded_and_the_last_cause_is_given():
    bench = Bench(2)
    job, _ = submit(bench, [500] * 30)
    while not job.done.is_set():
        bench.settle()
        for slot in bench.slots:
            if slot.replica:
                slot.replica.die("Xid 79: GPU has fallen off the bus")
    assert "No vLLM engine is left" in str(job.error) and "Xid 79" in str(job.error)
    assert len(bench.built) <= 2 * (fleet.MAX_RESTARTS + 1) * (fleet.MAX_POISON_PROMPTS + 1)


def test_a_replica_is_not_restarted_onto_changed_weights():
    def changed():
        raise EngineError("the weights have changed on disk")

    bench = Bench()
    job, _ = submit(bench, [50])
    bench.step()
    bench.slots[0].verify = changed
    bench.built[0].die("killed")
    bench.finish()
    assert "killed" in str(job.error) and "weights have changed" in str(job.error)
    assert len(bench.built) == 1


@pytest.mark.parametrize(("cause", "built"), [("out of memory", 2), ("Address already in use", 3)])
def test_the_run_goes_on_when_one_replica_does_not_start(cause, built):
    bench = Bench(2)
    job, _ = submit(bench, [5] * 6)
    bench.events.pop()
    bench.built[1].emit(Died(cause))
    bench.finish()
    assert job.error is None and len(bench.built) == built


def test_replicas_on_one_gpu_start_in_turn():
    bench = Bench(2)
    bench.slots[1].after = bench.slots[0]
    submit(bench, [5, 5])
    assert len(bench.built) == 1
    bench.settle()
    assert [len(replica.active) for replica in bench.built] == [1, 1]


@pytest.mark.parametrize("rows", [1, 2, 40])
@pytest.mark.parametrize("works_at_first", [False, True])
def test_an_engine_that_answers_nothing_fails_soon_and_no_row_is_blamed(
    rows, works_at_first, logged
):
    bench = Bench()
    job, _ = submit(bench, [50] * rows)
    if works_at_first:
        bench.step()
    with patch.object(ScriptedReplica, "step"):
        bench.finish()
    assert bench.now < 15 * 60 and "sent no token" in str(job.error)
    assert "left out" not in f"{job.error} {logged}"


def test_a_row_that_hangs_the_engine_is_named_once_others_make_progress():
    class Hanging(ScriptedReplica):
        def step(self, tokens=1):
            if not any(bytes(list(request.tokens[:3])) == b"777" for request in self.requests):
                super().step(tokens)

    bench = Bench(build=Hanging)
    job, samples = submit(bench, [777, 30, 30])
    bench.finish()
    assert "row 0 of data keeps killing" in str(job.error)
    assert texts(samples[1:]) == [count_text(30)] * 2


def test_each_crash_has_its_own_message(logged):
    bench = Bench()
    submit(bench, [500] * 9)
    for _ in range(2):
        bench.step()
        bench.slots[0].replica.die()
    bench.settle()
    assert len(set(logged)) == 2


@pytest.mark.parametrize("seconds", [650, 750, 830])
def test_a_temporary_stall_drops_no_row(seconds):
    class Pausing(ScriptedReplica):
        def step(self, tokens=1):
            if not 3 < bench.now < 3 + seconds:
                super().step(tokens)

    bench = Bench(build=Pausing)
    job, samples = submit(bench, range(100, 120))
    bench.finish()
    assert job.error is None and texts(samples) == list(map(count_text, range(100, 120)))


def test_temporary_crashes_drop_no_row():
    class Unlucky(ScriptedReplica):
        def step(self, tokens=1):
            if self.active and bench.now > 3 and len(bench.built) <= 3:
                return self.die("a neighbour took the memory")
            return super().step(tokens)

    bench = Bench(build=Unlucky)
    job, samples = submit(bench, range(100, 120))
    bench.finish()
    assert job.error is None and texts(samples) == list(map(count_text, range(100, 120)))


def test_the_repeats_of_one_fatal_question_do_not_use_up_the_restarts():
    class CrashesOnPoison(ScriptedReplica):
        def step(self, tokens=1):
            if any(bytes(list(request.tokens[:3])) == b"777" for request in self.requests):
                return None if self.closed else self.die("illegal memory access")
            return super().step(tokens)

    bench, lengths = Bench(build=CrashesOnPoison), [*range(300, 310), 777, *range(310, 320)] * 16
    _, samples = submit(bench, lengths)
    bench.finish()
    assert [not sample.outcome for sample in samples] == [length == 777 for length in lengths]
