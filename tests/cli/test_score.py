import json
from pathlib import Path

import pytest

from tests.support.commands import fastvllm


def scored(rows, *flags):
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    [score] = json.loads(fastvllm("score", "rows.jsonl", "--json", *flags).stdout)["scores"]
    return score


@pytest.mark.parametrize(
    ("name", "score", "questions", "warning"),
    [
        ("same-question-other-image.json", 90, 100, ""),
        ("one-lower-case-gold.json", 100, 20, ""),
        ("question-in-text-column.jsonl", 100, 4, ""),
        ("anagrams.json", 0, 4, ""),
        ("one-stray-marker.json", 100, 20, "only rows 19 close"),
        ("nested-boxes.json", 50, 2, "row 1 counts as wrong"),
        ("blank-lines-before-choice.json", 50, 2, ""),
    ],
)
def test_files_that_were_misread(name, score, questions, warning, logged):
    file = Path(__file__).parents[1] / "fixtures/misread" / name
    [found] = json.loads(fastvllm("score", file, "--json").stdout)["scores"]
    assert (found["score"], found["questions"]) == (score, questions)
    assert warning in "".join(logged) and bool(warning) == bool(logged)


def test_the_record_outranks_the_look_of_the_text():
    rows = [
        dict(prediction=r"So \boxed{4}", answer_start=None, finish_reason="stop", gold="4"),
        dict(prediction=r"\boxed{3}<end>It is 4.", answer_start=14, finish_reason="stop", gold="4"),
    ]
    assert (scored(rows)["score"], scored(rows)["unboxed"]) == (50, 1)
    assert scored(rows, "--strict")["score"] == 0


@pytest.mark.parametrize(
    ("extra", "score", "cut"),
    [
        ({}, 100, None),
        (dict(finish_reason="budget", ending="stop"), 100, 0),
        (dict(finish_reason="budget", ending="length"), 0, 1),
        (dict(finish_reason="length"), 0, 1),
    ],
)
def test_a_conclusion_counts_only_in_a_finished_answer(extra, score, cut):
    found = scored([dict(prediction="<think>3</think>So she has 4 jars.", gold="4", **extra)])
    assert (found["score"], found["cut"]) == (score, cut)
