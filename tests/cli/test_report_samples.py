"""`fastvllm report` on runs that real OpenCompass made over a scripted engine."""

import csv
import json
import os
import shutil
from collections import Counter
from pathlib import Path

from opencompass_fastvllm.reporting.sample_table import COLUMNS
from tests.support import runs
from tests.support.commands import fastvllm, run
from tests.support.runs import RUN_DIR, model
from tests.test_released import STORED
from tests.workflows.test_scores import OURS, boxing, quiz, stop_after  # noqa: F401


def as_json(folder=RUN_DIR):
    return json.loads(fastvllm("report", folder, "--json").stdout)


def column(samples, key):
    return [sample[key] for sample in sorted(samples, key=lambda sample: sample["row"])]


def test_repeats_give_their_scores_a_plot_and_one_table_as_json_and_csv(path, engine):
    answers = {"=first": iter(["1", "1", "2", "3"]), "second": iter(["-5", "1", "-5", "-5"])}

    def answer(prompt):
        [said] = (next(own) for question, own in answers.items() if question in prompt)
        return engine.tokenizer.encode(rf"@Hm.</think>\boxed{{{said}}}")

    engine.answer = answer
    rows = [dict(question=question, answer="1") for question in answers]
    run([model(path)], [runs.dataset("data", rows, n=4) | dict(eval_cfg=OURS)], "--debug")
    found = as_json()
    assert not (RUN_DIR / "fastvllm/report.html").exists()
    [score], [repeats] = found["scores"], found["repeats"]
    assert score["score"] == repeats["pass_at"]["1"] == sum(repeats["each_repeat"]) / 4 == 37.5

    lines = fastvllm("report", RUN_DIR, "--csv", "samples.csv").stdout.splitlines()
    assert ["data", "4", "100.0", "50.0"] in [line.split()[:4] for line in lines]
    page = (RUN_DIR / "fastvllm/report.html").read_text()
    assert "pass@2 66.7" in page and "At a lower output limit" in page
    with Path("samples.csv").open(newline="", encoding="utf-8") as file:
        assert file.read(1) == "\ufeff"  # without it, Chinese Excel reads the file as GBK
        table = list(csv.DictReader(file))
    assert column(found["samples"], "output") == runs.column("data")
    for cells, sample in zip(table, found["samples"], strict=True):
        assert tuple(cells) == COLUMNS and tuple(sample) == (*COLUMNS, "columns")
        assert cells["output"] == "'" + sample["output"]
        assert cells["correct"] == str(sample["extracted"] == "1")
        assert not any(cell.startswith(tuple("=+-@")) for cell in cells.values())
    refused = fastvllm("report", RUN_DIR, "--csv", "no/such.csv")
    assert refused.exit_code == 1 and "Choose a file with --csv" in refused.stderr


def test_an_unfinished_dataset_shows_its_outputs_and_grades_whole_repeats(path, boxing):  # noqa: F811
    stop_after(boxing, path, [quiz("data", n=8)], samples=11)
    found = json.loads(fastvllm("report", RUN_DIR, "--json", "-o", "page.html").stdout)
    assert found["scores"][0]["repeats"] == 2 and not found["repeats"]
    assert 8 < len(found["samples"]) <= 11
    assert column(found["samples"], "correct")[:9] == [True, True, False, False] * 2 + [None]
    assert not any(column(found["samples"], "whole"))
    assert len({row["question"] for row in found["samples"]}) == 4
    assert "At a lower output limit" not in Path("page.html").read_text()


def test_stocks_shards_are_one_dataset_before_and_after_scoring(path, boxing):  # noqa: F811
    shards = dict(
        partitioner=dict(type="NumWorkerPartitioner", num_worker=2, min_task_size=1),
        runner=dict(type="LocalRunner", task=dict(type="OpenICLInferTask")),
    )
    runs.opencompass([model(path)], [quiz("data")], infer=shards)
    assert runs.predictions_path("data_1").exists()
    assert column(as_json()["samples"], "correct") == [None] * 4
    runs.opencompass([model(path)], [quiz("data")], mode="eval")
    assert column(as_json()["samples"], "correct") == [True, True, False, False]

    runs.predictions_path("data_1").write_text("{")
    result = fastvllm("report", RUN_DIR)
    assert result.exit_code == 0 and "50.0" in result.stdout


def test_datasets_with_other_stop_strings_are_no_repeats(path, boxing):  # noqa: F811
    stopped = quiz("other", inferencer=dict(stopping_criteria=["never said"]))
    run([model(path)], [quiz("run0"), quiz("run1"), stopped], "--debug")
    assert [(row["name"], row["repeats"]) for row in as_json()["repeats"]] == [("run*", 2)]


def test_a_run_of_the_first_release_gives_each_sample_once():
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    found = as_json("run")
    counts = Counter((row["model"], row["dataset"], row["whole"]) for row in found["samples"])
    assert counts == {
        ("budgeted", "finished", True): 4,
        ("budgeted", "stopped", True): 8,
        ("budgeted", "org/forced", True): 4,
        ("m", "finished", True): 4,
        ("m", "stopped", False): 8,
        ("m", "org/forced", True): 4,
    }
    [repeats] = (
        row for row in found["repeats"] if row["name"] == "stopped" and row["model"] != "m"
    )
    [score] = (
        row for row in found["scores"] if (row["model"], row["name"]) == ("budgeted", "stopped")
    )
    assert (repeats["repeats"], repeats["pass_at"]["1"]) == (score["repeats"], score["score"])


def test_what_an_evaluator_prints_stays_out_of_the_json(monkeypatch, capfd):
    def noisy(*arguments):
        print("from Python")
        os.write(1, b"from a child process")
        return {}

    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    monkeypatch.setattr("opencompass_fastvllm.workflows.report._score_so_far", noisy)
    assert as_json("run")["samples"] and not capfd.readouterr().out
