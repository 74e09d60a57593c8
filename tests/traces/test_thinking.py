import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opencompass_fastvllm.pool.source import Job, Source
from opencompass_fastvllm.storage.journal import Journal
from tests.pool.test_coordinator import restored
from tests.support.scripted import (
    CLOSING,
    END,
    Bench,
    ScriptedReplica,
    count_text,
    samples_for,
    thinking,
)

LOOP = "Wait, let me check that again. " * 400


def scripted_model(natural, forced="It is 4."):
    """Return a bench whose model generates `natural`, or `forced` after a forced close."""

    def script(tokens):
        generated = bytes(list(tokens))[len("Q:") :]
        _, closed, answer = generated.partition(CLOSING.encode())
        return [
            *(forced.encode()[len(answer) :] if closed else natural.encode()[len(generated) :]),
            END,
        ]

    return Bench(build=lambda: ScriptedReplica(script, window=50_000))


def run(natural, bundle=3, forced="It is 4.", cap=20_000, **rules):
    bench, samples = scripted_model(natural, forced), samples_for(["Q:"], cap=cap, **rules)
    bench.coordinator.add(Job(Source("data"), samples))
    bench.finish(bundle)
    assert not bench.built[0].active
    return samples[0].outcome


@pytest.mark.parametrize("opener", ["", "<think>", "\n <think>"])
@pytest.mark.parametrize("bundle", [1, 7, 500])
def test_the_budget_is_exact_and_an_answer_follows(opener, bundle):
    rules = thinking(opened_by_prompt=not opener, budget=40, answer_tokens=20)
    outcome = run(opener + count_text(100) + "</think>natural", bundle, thinking=rules)
    assert outcome.text == opener + count_text(40) + CLOSING + "It is 4."
    assert (outcome.finish_reason, outcome.thinking_tokens) == ("budget", 40)
    assert outcome.forced_answer and not outcome.ended_in_thinking


def test_thinking_that_ends_in_time_is_untouched_and_its_answer_is_not_limited():
    text = count_text(32) + "</think>" + count_text(300)
    outcome = run(text, thinking=thinking(opened_by_prompt=True, budget=40, answer_tokens=5))
    assert (outcome.text, outcome.finish_reason, outcome.forced_answer) == (text, "stop", False)


@pytest.mark.parametrize(
    "text", [count_text(99), "<thin ice" + count_text(99), "<th", "", " " * 50]
)
def test_a_budget_leaves_an_output_with_no_thinking_alone(text):
    outcome = run(text, thinking=thinking(budget=5))
    assert (outcome.text, outcome.thinking_tokens) == (text, None)


def test_auto_closes_as_late_as_leaves_the_answer_its_room():
    rules = thinking(opened_by_prompt=True, budget="auto", answer_tokens=20)
    outcome = run(count_text(999), forced="x" * 99, cap=100, thinking=rules)
    assert outcome.text == count_text(80 - len(CLOSING)) + CLOSING + "x" * 20


def test_dataset_stops_wait_for_the_answers_first_word():
    text = "<think>Question: a\nb</think>" + "\n" * 40 + "It is 4\nQuestion: next"
    outcome = run(text, answer_stops=["\n", ":", "Question", "<"])
    assert outcome.text == text.rpartition("\n")[0]
    assert outcome.stop_in_thinking


def test_without_thinking_dataset_stops_act_as_in_unmodified_opencompass():
    assert run("\nIt is 4", answer_stops=["\n"]).text == ""


def test_end_of_turn_strings_apply_inside_thinking():
    outcome = run("<think>hm<|eot|>more" + count_text(99), stops=["<|eot|>"])
    assert (outcome.text, outcome.ended_in_thinking) == ("<think>hm", True)


@pytest.mark.parametrize(
    ("on_loop", "reason", "noted", "ending"),
    [
        ("stop", "loop", True, ""),
        ("answer", "loop", True, CLOSING + "It is 4."),
        ("record", "stop", True, "</think>escaped"),
        ("off", "stop", False, "</think>escaped"),
    ],
)
def test_on_loop(on_loop, reason, noted, ending):
    outcome = run("<think>" + LOOP + "</think>escaped", bundle=100, on_loop=on_loop)
    thought = ("<think>" + LOOP)[: outcome.loop_at if reason == "loop" else None]
    assert (outcome.text, outcome.finish_reason) == (thought + ending, reason)
    assert (outcome.loop_at is not None) == noted


@pytest.mark.parametrize("natural", ["<think>a</think>" + LOOP, "<think>" + LOOP])
def test_a_loop_in_the_answer_is_cut_and_not_forced_again(natural):
    outcome = run(natural, bundle=100, forced=LOOP, on_loop="answer")
    assert outcome.finish_reason == "loop" and outcome.text.count("</think>") == 1
    assert outcome.output_tokens < 10_000


PIECES = st.sampled_from(["<think>", "</think>", "</thi", "\n", ":", "so", "é", " x" * 20])


@settings(max_examples=300)
@given(
    natural=st.lists(PIECES, max_size=12).map("".join),
    rules=st.builds(
        thinking,
        opened_by_prompt=st.booleans(),
        budget=st.none() | st.just("auto") | st.integers(0, 60),
        answer_tokens=st.none() | st.integers(1, 30),
    ),
    cap=st.integers(1, 150),
    bundle=st.integers(2, 40),
    steps=st.integers(1, 8),
)
def test_bundling_and_resuming_change_nothing(tmp_path_factory, natural, rules, cap, bundle, steps):
    options = dict(cap=cap, thinking=rules, answer_stops=[":", "\n"])
    expected = run(natural, bundle=1, **options)
    assert expected.output_tokens <= cap

    folder = tmp_path_factory.mktemp("journal")
    for last in (False, True):
        bench, journal = scripted_model(natural), Journal(folder, "data")
        job, samples = restored(bench, ["Q:"], journal, **options)
        for _ in range(200 if last else steps):
            bench.step(bundle, seconds=0)
        bench.coordinator.abandon(job, KeyboardInterrupt())
        journal.close()
    assert samples[0].outcome == expected


@pytest.mark.parametrize("budget", [16384, "auto"])
def test_a_small_output_limit_still_leaves_most_tokens_to_the_thinking(budget):
    rules = thinking(opened_by_prompt=True, budget=budget, answer_tokens=2048)
    assert run(count_text(999), cap=512, thinking=rules).thinking_tokens == 384 - len(CLOSING)
