import json
import random

import pytest

from opencompass_fastvllm.reporting.loop_start import loop_start
from tests.support.samples import sample

DRAW = random.Random(0)
WORK = "".join(f"Then {DRAW.random()} gives {DRAW.random()}.\n" for _ in range(200))
DOUBT = "Wait, but perhaps I should look at this again from the start.\n"


def start_in(text, reason="loop", **fields):
    return loop_start(sample("q", 0, False, output=text, finish_reason=reason, **fields))


@pytest.mark.parametrize("reason", ["loop", "length", None])
@pytest.mark.parametrize(
    "loop",
    [
        DOUBT * 400 + DOUBT[:20],
        "等等，让我再检查一遍😀。" * 900,
        "".join(f"{DOUBT * 9}That was try {n}. " for n in range(60)),
    ],
    ids=["exact", "no spaces", "drifting"],
)
def test_a_loop_begins_at_its_first_repetition(loop, reason):
    assert start_in(WORK + loop, reason) == len(WORK)


def test_a_loop_is_found_before_a_forced_answer_or_inside_an_answer():
    thinking = f"{WORK}{DOUBT * 20}</think>"
    assert start_in(thinking + WORK[::-1], answer_start=len(thinking)) == len(WORK)
    assert start_in(WORK + DOUBT * 200, answer_start=100) == len(WORK)


@pytest.mark.parametrize(
    ("repetition", "prompt"),
    [
        (DOUBT * 200, "q"),
        ("".join(f"{DOUBT}That gave {n * n}. " for n in range(600)), "q"),
        (DOUBT * 400, f"Copy this out:\n{DOUBT * 400}"),
    ],
    ids=["short", "computing", "quoted"],
)
def test_repetition_is_a_loop_only_if_the_loop_detector_finds_one(repetition, prompt):
    assert start_in(WORK + repetition, "length", prompt=prompt) is None
    assert start_in(WORK + repetition, "loop", prompt=prompt) == len(WORK)


def test_an_output_that_stopped_or_left_its_loop_has_none():
    assert start_in(WORK + DOUBT * 400, "stop") is None
    assert start_in(DOUBT * 400 + WORK, "length") is None
    assert start_in(WORK + DOUBT * 5, "length") is None
    assert start_in("") is None


def test_real_loops_are_found_and_real_work_that_is_cut_halfway_has_none(public_data):
    files = public_data.glob("traces/*.jsonl")
    rows = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
    loops = [row["text"] for row in rows if row["ending"] == "loop"]
    halves = [row["text"][: len(row["text"]) // 2] for row in rows if row["ending"] == "finished"]
    assert loops and all(start_in(text, "length") for text in loops)
    assert {start_in(text, "length") for text in halves} == {None}
