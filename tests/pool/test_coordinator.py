import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opencompass_fastvllm.errors import StorageError
from opencompass_fastvllm.pool.source import Job, Source
from opencompass_fastvllm.replicas.protocol import Refused
from opencompass_fastvllm.storage.journal import Journal
from opencompass_fastvllm.traces.outcome import Outcome
from tests.support.journals import restore
from tests.support.scripted import Bench, ScriptedReplica, count_text, samples_for


def submit(bench, lengths, journal=None, **options):
    return restored(bench, [f"{length}=" for length in lengths], journal, **options)


def restored(bench, prompts, journal, **options):
    settings = journal.declare({}) if journal else ""
    samples = samples_for(prompts, settings, **options)
    for sample in samples if journal else ():
        found = restore(journal, sample.key)
        if isinstance(found, Outcome):
            sample.settle(found)
        elif found:
            sample.inherited = found
    job = Job(Source("data", journal), [sample for sample in samples if not sample.outcome])
    if job.samples:
        bench.coordinator.add(job)
    return job, samples


def texts(samples):
    return [sample.outcome.text for sample in samples]


@given(
    jobs=st.lists(st.lists(st.integers(0, 80), min_size=1, max_size=12), min_size=1, max_size=4),
    slots=st.integers(1, 8),
    cap=st.integers(1, 90),
    bundle=st.integers(1, 9),
)
def test_every_sample_is_generated_once_and_keeps_its_place(jobs, slots, cap, bundle):
    bench = Bench(build=lambda: ScriptedReplica(max_sequences=slots))
    submitted = []
    for lengths in jobs:
        submitted.append(submit(bench, lengths, cap=cap)[1])
        bench.step(bundle)
    bench.finish(bundle)
    for lengths, samples in zip(jobs, submitted, strict=True):
        assert texts(samples) == [count_text(length)[:cap] for length in lengths]
    assert bench.generated == sum(min(n + 1, cap) for lengths in jobs for n in lengths)


@given(
    lengths=st.lists(st.integers(1, 200), min_size=1, max_size=8),
    kills=st.lists(st.integers(1, 90), min_size=1, max_size=3),
)
def test_a_kill_repeats_no_finished_sample_and_under_30_s_of_the_rest(lengths, kills):
    with tempfile.TemporaryDirectory() as scratch:
        reached = [0] * len(lengths)
        for seconds in [*kills, 300]:
            bench, journal = Bench(), Journal(Path(scratch), "data")
            _, samples = submit(bench, lengths, journal)
            for sample, before in zip(samples, reached, strict=True):
                assert sample.outcome or (before is not None and before - sample.generated < 30)
            for _ in range(seconds):
                bench.step(tokens=1, seconds=1)
            reached = [None if sample.outcome else sample.generated for sample in samples]
            journal.close()
        assert texts(samples) == [count_text(length) for length in lengths]


def test_a_sample_starts_as_soon_as_another_ends():
    bench = Bench(build=lambda: ScriptedReplica(max_sequences=2))
    job, _ = submit(bench, [99] + [9] * 10)
    for _ in range(100):
        bench.step()
    assert job.done.is_set()


@pytest.mark.parametrize(("sampling", "kept"), [({}, 7), ({"presence_penalty": 1.5}, 0)])
def test_an_interrupt_saves_only_what_can_be_continued(tmp_path, sampling, kept):
    bench, journal = Bench(), Journal(tmp_path, "data")
    job, _ = submit(bench, [50], journal, sampling=sampling)
    bench.step(tokens=7)
    bench.coordinator.abandon(job, KeyboardInterrupt())
    journal.close()
    assert not bench.built[0].active
    _, [sample] = submit(Bench(), [50], Journal(tmp_path, "data"), sampling=sampling)
    assert sample.generated == kept


def test_a_continued_sample_gets_a_new_random_stream_and_the_remaining_limits():
    requests = []
    for inherited in ([], list(count_text(4).encode())):
        [sample] = samples_for(["50="], cap=20, min_tokens=10, sampling={"temperature": 1})
        sample.inherited = inherited
        sample.open(context_length=100)
        requests.append(sample.request(0).sampling)
    assert requests[0]["seed"] != requests[1]["seed"]
    assert [(sent["max_tokens"], sent["min_tokens"]) for sent in requests] == [(20, 10), (16, 6)]


def test_a_stop_string_frees_the_engine():
    bench = Bench()
    _, samples = submit(bench, [900], stops=["7919"])
    bench.finish(tokens=1)
    assert texts(samples) == ["0 "]
    assert not bench.built[0].active


def test_prompts_at_the_edge_of_the_context_length():
    bench = Bench(build=lambda: ScriptedReplica(window=20))
    samples = samples_for(["5=", " " * 16 + "50=", " " * 17 + "50="])
    bench.coordinator.add(Job(Source("data"), samples))
    bench.finish()
    outcomes = [sample.outcome for sample in samples]
    assert [outcome.finish_reason for outcome in outcomes] == ["stop", "length", "prompt_too_long"]
    assert (outcomes[1].output_tokens, outcomes[1].hit_window) == (1, True)


def test_truncation_keeps_both_ends_and_leaves_room():
    bench = Bench(build=lambda: ScriptedReplica(window=20))
    samples = samples_for(["head" + " " * 40 + "5="], cap=8, truncate=True)
    bench.coordinator.add(Job(Source("data"), samples))
    bench.finish()
    assert bytes(list(bench.built[0].requests[0].tokens)) == b"head      5="
    assert samples[0].outcome.prompt_truncated


def test_a_refusal_fails_its_own_job_only():
    bench = Bench()
    refused, _ = submit(bench, [10])
    other, _ = submit(bench, [10])
    bench.settle()
    bench.built[0].emit(Refused(bench.built[0].requests[0].id, "bad logit_bias"))
    bench.finish()
    assert "row 0 of data: bad logit_bias" in str(refused.error)
    assert other.error is None


def test_a_journal_that_cannot_be_written_stops_the_job(tmp_path, monkeypatch):
    bench, journal = Bench(), Journal(tmp_path, "data")
    job, samples = submit(bench, [3, 3, 500], journal)

    def full(line):
        raise StorageError("full")

    monkeypatch.setattr(journal, "_append", full)
    bench.finish()
    assert isinstance(job.error, StorageError)
    assert not bench.built[0].active and not any(sample.outcome for sample in samples)
