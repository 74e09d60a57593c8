import random
from collections import Counter
from pathlib import Path

import pytest
from scipy import stats

from opencompass_fastvllm.pool.source import Job, Source
from opencompass_fastvllm.resume.inheritance import Inheritance
from opencompass_fastvllm.storage.journal import Journal
from tests.plugin.test_inferencers import chats
from tests.plugin.test_runs import SAMPLED, saying
from tests.support import runs
from tests.support.commands import fastvllm, run
from tests.support.scripted import END, Bench, ScriptedReplica, samples_for


def asked_since(engine, first):
    """What each later request asked for, and how much of it was already said."""
    texts = (engine.tokenizer.decode(list(request.tokens)) for request in engine.requests[first:])
    parts = (text.partition("say ")[2].partition("assistant\n") for text in texts)
    return sorted((int(prompt.split()[0]), len(said)) for prompt, _, said in parts)


def grow(models, datasets, *flags):
    result = run(models, datasets, "--debug", *flags)
    assert result.exit_code == 0, result.stderr
    return result


def test_a_trial_grows_into_the_whole_run_and_then_gets_more_repeats(path, engine, logged):
    model, data = runs.model(path, **SAMPLED), saying(1, 2, 3, 4, n=2)
    grow([model], [data], "--limit", "1")
    grow([model], [data], "--limit", "3")
    assert asked_since(engine, 1) == [(2, 0), (3, 0)]
    runs.wait_for_a_new_second()
    assert fastvllm("run", "config.py", "-w", "out", "-r", "--debug").exit_code == 0
    assert asked_since(engine, 3) == [(1, 0), (2, 0), (3, 0), (4, 0), (4, 0)]
    grow([model], [data | dict(n=3)])
    assert len(engine.requests) == 12 and "(3 runs average)" in str(runs.results("data"))
    assert len({request.sampling["seed"] for request in engine.requests}) == 12
    assert any("resumed 8 of 12 samples." in message for message in logged)
    for kind in ("predictions", "results"):
        assert len(list(runs.RUN_DIR.glob(f"set_aside/*/{kind}/m/data.json"))) == 3
    assert "test_range changed" in run([model], [data], "--debug", "--limit", "2").stderr


def test_rows_are_found_again_where_a_wider_range_moves_them(path, engine, logged):
    grow([runs.model(path)], [saying(*range(1, 7), reader=dict(test_range="[2:4]"))])
    grow([runs.model(path)], [saying(*range(1, 7), reader=dict(test_range="[1:5]"))])
    assert asked_since(engine, 2) == [(2, 0), (5, 0)]
    assert runs.column("data") == [engine.text(length) for length in (2, 3, 4, 5)]
    assert "not reused" not in str(logged)


def test_a_cut_sample_goes_on_from_its_last_token(path, engine):
    data = saying(3, 20, 50)
    for cap, first, asked in [(10, 0, None), (30, 3, [(20, 10), (50, 10)]), (99, 5, [(50, 30)])]:
        grow([runs.model(path, max_out_len=cap)], [data])
        assert asked in (None, asked_since(engine, first))
    assert runs.column("data") == [engine.text(length) for length in (3, 20, 50)]
    assert runs.column("data", "output_tokens") == [4, 21, 51]


@pytest.mark.parametrize("given", [False, True])
def test_a_window_that_has_grown_lets_its_cut_samples_go_on(path, engine, given):
    def within(window):
        engine.options = dict(window=window)
        return runs.model(path, model_kwargs=dict(max_model_len=window) if given else {})

    grow([within(60)], [saying(3, 50)])
    cut_at = runs.column("data", "output_tokens")[1]
    grow([within(200)], [saying(3, 50, n=1 if given else 2)])
    assert asked_since(engine, 2) == ([(50, cut_at)] if given else [(3, 0), (50, 0), (50, cut_at)])
    assert runs.column("data")[1] == engine.text(50)


THINKS = dict(chat_template_kwargs=dict(chat_template=runs.template_ending("<think>")))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (dict(generation_kwargs=dict(presence_penalty=1)), "cannot go on"),
        (THINKS | dict(reasoning=dict(budget="auto", closing_phrase=".")), "not have been forced"),
        (dict(truncate_prompts=True), "truncated"),
        ({}, "tokens were not saved"),
    ],
)
def test_if_a_cut_sample_cannot_go_on_the_short_ones_are_not_kept(
    path, engine, logged, options, reason
):
    engine.options = dict(window=300)
    long_prompt = "word " * 400 * ("truncate_prompts" in options)
    data = runs.dataset("data", ["say 2", f"{long_prompt}say 90"])
    grow([runs.model(path, max_out_len=40, **options)], [data])
    if not options:
        journal = runs.RUN_DIR / "fastvllm/m/data.jsonl"
        lines = journal.read_text().splitlines(keepends=True)
        journal.write_text("".join(line for line in lines if '"tokens"' not in line))
    grow([runs.model(path, max_out_len=120, **options)], [data])
    entry = runs.report()["datasets"]["data"]
    assert (entry["generated_samples"], entry["continued_samples"]) == (2, 0)
    assert any(reason in message for message in logged)


def test_an_answer_forced_by_a_fixed_budget_is_kept(path, engine):
    options = THINKS | dict(reasoning=dict(budget=5, closing_phrase="."))
    for cap in (40, 120):
        grow([runs.model(path, max_out_len=cap, **options)], [saying(20, 90)])
    entry = runs.report()["datasets"]["data"]
    assert (entry["resumed_samples"], entry["continued_samples"]) == (1, 1)
    assert runs.column("data", "finish_reason") == ["budget"] * 2


def test_only_a_model_that_needs_no_weights_grows_without_them(path, engine):
    dummy = runs.model(path, abbr="dummy", model_kwargs=dict(load_format="dummy"))
    grow([runs.model(path)], [saying(3)])
    Path(path, "model.safetensors").unlink()
    assert "n changed" in run([runs.model(path)], [saying(3, n=2)], "--debug").stderr
    for repeats in (1, 2):
        grow([dummy], [saying(3, n=repeats)])
    assert runs.report("dummy")["resumed_samples"] == 1


def test_a_dry_run_grows_nothing(path, engine):
    grow([runs.model(path)], [saying(3)])
    assert run([runs.model(path)], [saying(3, n=2)], "--dry-run").exit_code == 0
    assert len(runs.column("data")) == 1 and not (runs.RUN_DIR / "set_aside").exists()


class Dice(ScriptedReplica):
    """Ends an output at each token with a chance of one in eight, by its request's seed."""

    def submit(self, requests):
        for request in requests:
            draw = random.Random(request.sampling["seed"])
            self.script = lambda _, draw=draw: [*iter(lambda: draw.randrange(8), 0), END]
            super().submit([request])


def grown_to(folder, cap, prompts):
    journal, settings = Journal(folder, "data"), dict(max_tokens=cap)
    key = journal.declare(settings)
    samples = samples_for(prompts, key, cap=cap, sampling=dict(temperature=1))
    for sample, record in Inheritance(journal, key, settings).records_for(samples, True).items():
        if record.outcome:
            sample.settle(record.outcome)
        else:
            sample.inherited = record.tokens
    bench = Bench(build=lambda: Dice(max_sequences=10_000))
    bench.coordinator.add(Job(Source("data", journal), samples))
    bench.finish(tokens=50)
    journal.close()
    return [sample.outcome for sample in samples]


def test_a_grown_run_has_the_distribution_of_a_fresh_one(tmp_path):
    for cap, questions, repeats in [(4, 100, 10), (9, 200, 10), (9, 200, 15), (24, 200, 20)]:
        outcomes = grown_to(tmp_path, cap, [f"Q{n}" for n in range(questions)] * repeats)
    counts = Counter(outcome.output_tokens for outcome in outcomes)
    chances = [(7 / 8) ** (n - 1) / 8 for n in range(1, 24)] + [(7 / 8) ** 23]
    observed = [counts[n] for n in range(1, 25)]
    assert stats.chisquare(observed, [4000 * chance for chance in chances]).pvalue > 0.01
    long = [
        (row % 200, outcome.text[:12])
        for row, outcome in enumerate(outcomes)
        if len(outcome.text) >= 12
    ]
    assert len(set(long)) == len(long)  # no record was given to two repeats


def test_a_growth_that_preflight_refuses_moves_nothing(path, engine):
    data = saying(1, 2, 3, reader=dict(test_range="[0:2]"))
    grow([runs.model(path)], [data])
    data["reader_cfg"]["test_range"] = "[0:5]"
    assert "Preflight found" in run([runs.model(path)], [data | dict(n=2)], "--debug").stderr
    assert len(runs.column("data")) == 2 and runs.results("data")


def test_conversations_say_what_they_kept(path, engine, logged):
    for repeats in (1, 2):
        grow([runs.model(path)], [chats("every") | dict(n=repeats)], "-m", "infer")
    assert len(engine.requests) == 12 and any("resumed 6 of 12 samples." in line for line in logged)
