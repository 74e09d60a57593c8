"""The other columns of a user's file: in the tables of samples, and as groups."""

import csv
import json
from pathlib import Path

import datasets

from tests.support import runs
from tests.support.commands import fastvllm
from tests.workflows.test_eval import scores

ROWS = [
    dict(id="007", question="One?", answer="1", model="=a", info=dict(level=10, tags=["x", "y"])),
    dict(id="008", question="Two?", answer="2", model="b", info=dict(level=2, tags=["x"])),
    dict(id="009", question="Three?", answer="1", model="b", info=dict(level=2, tags=[])),
]


def test_columns_travel_with_samples_and_regrouping_generates_nothing(path, engine):
    Path("q.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    engine.answer = lambda _: engine.tokenizer.encode(r"\boxed{1}")
    flags = ["q.jsonl", "--repeats", "2", "--temperature", "1"]
    found = scores(path, *flags, "--group-by", "info.level")
    assert [(name, row["score"], row["questions"]) for name, row in found.items()] == [
        ("q", 66.67, 3),
        ("q[info.level=2]", 50, 2),
        ("q[info.level=10]", 100, 1),
    ]
    group = found["q[info.level=2]"]
    assert (group["group"], group["repeats"]) == (["info.level", "2"], 2)
    assert 0 < group["low"] < 50 < group["high"] < 100

    runs.wait_for_a_new_second()
    found = scores(path, *flags, "--group-by", "info.tags", "-r")
    by_tag = {"q[info.tags=(empty)]": 100, "q[info.tags=x]": 50, "q[info.tags=y]": 100}
    assert {name: row["score"] for name, row in found.items()} == {"q": 66.67} | by_tag
    assert len(engine.requests) == 6

    [run] = Path("outputs/eval").iterdir()
    report = json.loads(fastvllm("report", run, "--json").stdout)
    assert [score["name"] for score in report["scores"]] == list(found)
    columns = {"id": "007", "model": "=a", "info.level": 10, "info.tags": ["x", "y"]}
    assert [sample["columns"] for sample in report["samples"][:2]] == [columns] * 2
    fastvllm("report", run, "--csv", "out.csv")
    table = list(csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines(True)))
    assert {(row["id"], row["correct"], row["columns.model"]) for row in table} == {
        ("007", "True", "'=a"),
        ("008", "False", "b"),
        ("009", "True", "b"),
    }


def test_an_unknown_group_is_refused_with_the_columns_that_there_are(path):
    Path("q.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    refused = fastvllm("eval", path, "q.jsonl", "--group-by", "level")
    assert "has 'id', 'model', 'info.level', 'info.tags'" in refused.output


def test_a_dataset_that_changed_is_not_resumed(path, engine):
    engine.answer = lambda _: engine.tokenizer.encode(r"\boxed{1}")
    datasets.Dataset.from_list(ROWS).save_to_disk("set.v1")
    assert scores(path, "hf:set.v1")["set.v1"]["score"] == 66.67
    runs.wait_for_a_new_second()
    assert scores(path, "hf:set.v1", "-r")["set.v1"]["score"] == 66.67
    datasets.Dataset.from_list(ROWS[::-1]).save_to_disk("set.v1")
    assert "rows_digest changed" in fastvllm("eval", path, "hf:set.v1", "-r").output
    assert len(engine.requests) == 3
