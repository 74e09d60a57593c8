"""Stock partitioners, runners and tasks, with only `type=` changed."""

import json
import os
import shutil
from pathlib import Path

import pytest

from opencompass_fastvllm.errors import EngineError, StorageError
from opencompass_fastvllm.storage.journal import Journal
from tests.support.runs import (
    RUN_DIR,
    column,
    dataset,
    model,
    opencompass,
    predictions,
    predictions_path,
    report,
)

SAMPLED = dict(generation_kwargs=dict(temperature=1.0, seed=7))


def saying(*lengths, abbr="data", **options):
    return dataset(abbr, [f"say {length}" for length in lengths], **options)


def test_the_whole_dataset_is_in_flight_and_comes_out_in_order(path, engine):
    lengths = range(40, 0, -2)
    engine.options["gate"] = lambda replica: replica.most_active == len(lengths)
    opencompass([model(path, batch_size=2)], [saying(*lengths)])
    assert column("data") == [engine.text(length) for length in lengths]
    assert predictions("data")[-1] == dict(
        looped=False,
        ending="stop",
        answer_start=0,
        origin_prompt=[dict(role="HUMAN", prompt="say 2\n")],
        prediction=engine.text(2),
        gold="4",
        output_tokens=3,
        finish_reason="stop",
    )
    beside = {file.name for file in predictions_path("data").parent.iterdir()}
    assert beside == {"data.json", "data.origin", "data.arrow"}
    made = report()
    assert (made["generated_samples"], made["resumed_samples"]) == (20, 0)
    assert [replica["samples"] for replica in made["replicas"]] == [20]


def test_raw_prompt_template_and_dump_res_length(path, engine):
    raw = dict(
        type="opencompass.openicl.icl_raw_prompt_template.RawPromptTemplate",
        messages=[dict(role="system", content="Hm"), dict(role="user", content="{question}")],
    )
    opencompass([model(path, max_seq_len=500)], [saying(5, template=raw)], "--dump-res-length")
    [row] = predictions("data")
    assert row["prediction"] == engine.text(5)
    assert row["res_length"] > 5 and row["all_input_length"] > 0


def test_dump_only_message_path_starts_no_engine(path, engine):
    opencompass([model(path)], [saying(1, 2, 3)], "--dump-only-message-path", "messages")
    assert len(Path("messages/m/data.jsonl").read_text().splitlines()) == 3
    assert not engine.replicas and not predictions_path("data").exists()


def test_one_long_prompt_spoils_only_its_row(path, engine, logged):
    engine.options["window"] = 100
    opencompass([model(path)], [dataset("data", ["say 3", "word " * 200, "say 4"])])
    assert column("data", "finish_reason") == ["stop", "prompt_too_long", "stop"]
    assert column("data") == [engine.text(3), "", engine.text(4)]
    assert any("row 1 gets no answer" in line and "truncate_prompts" in line for line in logged)


def test_a_datasets_cap_is_announced_three_times(path, engine, logged):
    at_limit = saying(*[50] * 11, 2, inferencer=dict(max_out_len=10))
    opencompass([model(path, max_out_len=32768)], [at_limit])
    before, early, end = [line for line in logged if "the dataset's max_out_len=10" in line]
    assert "overrides the model's max_out_len=32768" in before
    assert "7 of the first 8 outputs" in early
    assert "11 of 12 outputs" in end and "max_out_len_override=32768" in end


@pytest.mark.parametrize(
    ("options", "tokens", "named"),
    [
        (dict(max_out_len_override=30), 30, "max_out_len_override=30"),
        (dict(generation_kwargs=dict(max_tokens=20)), 20, "generation_kwargs max_tokens=20"),
    ],
)
def test_settings_that_beat_a_datasets_cap(path, engine, logged, options, tokens, named):
    opencompass([model(path, **options)], [saying(50, inferencer=dict(max_out_len=10))])
    assert column("data", "output_tokens") == [tokens]
    assert any(f"cut off by {named}" in line for line in logged)


def test_num_return_sequences_gives_a_list_for_each_row(path, engine):
    options = dict(generation_kwargs=dict(num_return_sequences=3, temperature=1))
    opencompass([model(path, **options)], [saying(2, 4)])
    assert column("data") == [[engine.text(2)] * 3, [engine.text(4)] * 3]
    assert column("data", "output_tokens") == [[3] * 3, [5] * 3]
    assert len({request.sampling["seed"] for request in engine.requests}) == 6


def test_seeds_differ_by_repeat_and_not_by_worker_count(path, engine):
    rows = dict(reader=dict(test_range="[0:20]"))
    datasets = [
        saying(*range(20), n=2),
        *(saying(*range(20), abbr=f"data2_{k}", **rows) for k in (0, 1)),
    ]
    seen = []
    for workers in ("1", "3"):
        engine.replicas.clear()
        opencompass([model(path, **SAMPLED)], datasets, "--max-num-workers", workers)
        seen.append(
            {(tuple(request.tokens), request.sampling["seed"]) for request in engine.requests}
        )
        assert report()["generated_samples"] == 80
        shutil.rmtree(RUN_DIR)
        os.utime(Path(path, "model.safetensors"))  # so that the next run has its own engine
    assert len({seed for _, seed in seen[0]}) == 80
    assert seen[0] == seen[1]


def test_resume_takes_finished_samples_from_other_shards_and_starts_no_engine(path, engine):
    from opencompass_fastvllm.inference.pools import close_all

    data = saying(*range(40))
    opencompass([model(path)], [data], "--max-num-workers", "2")
    close_all()
    shutil.rmtree(RUN_DIR / "predictions")
    opencompass([model(path)], [data])
    assert column("data") == [engine.text(length) for length in range(40)]
    assert len(engine.replicas) == 1
    assert (report()["generated_samples"], report()["resumed_samples"]) == (0, 40)


@pytest.mark.parametrize("change", ["weights", "temperature", "the prompt"])
def test_resume_says_why_it_does_not_reuse(path, engine, logged, change):
    opencompass([model(path)], [saying(3)])
    predictions_path("data").unlink()
    if change == "weights":
        Path(path, "model.safetensors").write_bytes(b"WEIGHTS")
    options = dict(generation_kwargs=dict(temperature=0.5)) if change == "temperature" else {}
    opencompass([model(path, **options)], [saying(4 if change == "the prompt" else 3)])
    assert report()["generated_samples"] == 1
    assert any(f"1 journal records are not reused: {change} changed" in line for line in logged)


def test_speed_settings_do_not_spoil_a_resume(path, engine):
    opencompass([model(path)], [saying(3)])
    predictions_path("data").unlink()
    opencompass([model(path, model_kwargs=dict(gpu_memory_utilization=0.5))], [saying(3)])
    assert report()["resumed_samples"] == 1


def test_dying_engines_leave_no_predictions_and_lose_no_work(path, engine):
    from opencompass_fastvllm.inference.pools import close_all

    def die_after_two_steps(replica):
        if replica.generated >= 14 or replica is not engine.replicas[0]:
            replica.die("CUDA error: an illegal memory access")
        return not replica.closed

    engine.options["gate"] = die_after_two_steps
    with pytest.raises(EngineError, match="illegal memory access"):
        opencompass([model(path, max_out_len=999)], [saying(2, 900)])
    assert not predictions_path("data").exists()
    assert report()["datasets"]["data"]["state"] == "failed"

    close_all()
    engine.options.clear()
    opencompass([model(path, max_out_len=999)], [saying(2, 900)])
    assert column("data") == [engine.text(2), engine.text(900)]
    assert engine.replicas[-1].generated <= 901 - 14
    assert report()["datasets"]["data"]["continued_samples"] == report()["resumed_samples"] == 1


def test_a_second_run_on_the_folder_is_refused(path, engine):
    other_run = Journal(RUN_DIR / "fastvllm" / "m", "data")
    with pytest.raises(StorageError, match="Another run"):
        opencompass([model(path)], [saying(3)])
    other_run.close()
    assert not engine.replicas


def test_under_debug_an_engine_is_freed_before_the_next_model_starts(path, engine):
    engine.options["gate"] = lambda replica: all(earlier.closed for earlier in engine.replicas[:-1])
    second = model(path, abbr="second", model_kwargs=dict(dtype="float16"))
    opencompass([model(path), second], [saying(3)])
    assert len(engine.replicas) == 2
    assert column("data", model="second") == [engine.text(3)]


def test_other_models_run_as_under_stock(path, engine):
    other = dict(type="tests.support.echo.EchoModel", abbr="echo", path="-", batch_size=2)
    opencompass([model(path), other | dict(max_out_len=5)], [saying(1, 2, 3)])
    rows = json.loads(predictions_path("data", "echo").read_bytes())
    assert [row["prediction"] for row in rows.values()] == ["batch of 2"] * 2 + ["batch of 1"]
    assert "finish_reason" not in rows["0"]
    assert not (RUN_DIR / "fastvllm" / "echo").exists()
