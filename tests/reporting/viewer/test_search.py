import pytest

from benchmarks.browser import (
    wait_for_reader,
    wait_until,
)
from opencompass_fastvllm.reporting.viewer import packing
from opencompass_fastvllm.reporting.viewer.packing import Group
from tests.reporting.viewer.page import is_in_view, one_output, page_of, press, search, show, texts
from tests.support.samples import sample

pytestmark = pytest.mark.xdist_group("browser")


def test_search_reads_whole_outputs_and_prompts_as_plain_text(tab, two_datasets):
    search(tab, "NEEDLE (a+b)", "1 question · 1 sample")
    wait_for_reader(tab)
    press(tab, "n")
    assert texts(tab, ".thinking[open] mark.current") == ["needle (a+b)"]
    search(tab, "solve: two", "1 question · 2 samples")
    tab.click("#search")
    press(tab, "/")
    assert tab.evaluate("document.querySelector('#search').value") == "solve: two/"


def step(tab, key):
    press(tab, key)
    return texts(tab, "#position, .text:has(mark.current), .value:has(mark.current)")


def test_n_steps_through_the_matches_of_all_samples(tab, monkeypatch):
    monkeypatch.setattr(packing, "CHUNK_CHARACTERS", 100)
    outputs = {"Janet\u2019s ducks": ["no", "JANET'S, Janet's"], "none": ["no"], "q": ["janet's"]}
    questions = [
        ([sample(prompt, n, not n, output=output) for n, output in enumerate(repeats)],)
        for prompt, repeats in outputs.items()
    ]
    show(tab, page_of(Group("data", questions)))
    search(tab, "Janet's", "2 questions · 3 samples")
    assert texts(tab, "#position") == ["4 matches"]
    assert [step(tab, key) for key in "nnnnnN"] == [
        ["1 of 4", "Janet\u2019s ducks"], ["2 of 4", "JANET'S, Janet's"],
        ["3 of 4", "JANET'S, Janet's"], ["4 of 4", "janet's"], ["1 of 4", "Janet\u2019s ducks"],
        ["4 of 4", "janet's"],
    ]  # fmt: skip
    tab.click(".chip[value=right]")
    assert texts(tab, "#position") == ["2 of 2"]


def test_the_last_of_thousands_of_matches_is_reached(tab):
    one_output(tab, "wait " * 4500, answer_start=None)
    search(tab, "wait", "1 question · 1 sample")
    wait_until(tab, "document.querySelector('mark')")
    assert step(tab, "N")[0] == "4,500 of 4,500" and is_in_view(tab, "mark.current")


@pytest.mark.parametrize(
    ("query", "written"),
    [
        ('"a" - b', "\u201ca\u201d\u00a0\u2212\n b"),
        ("it\u2019s", "it's"),
        ("(甲),乙?", "（甲），乙？"),
        ("café", "cafe\u0301"),
    ],
)
def test_search_finds_what_looks_the_same(tab, query, written):
    one_output(tab, f"so {written}.")
    search(tab, query, "1 question · 1 sample")
    wait_until(tab, "document.querySelector('mark')")
    assert texts(tab, "mark") == [written]
