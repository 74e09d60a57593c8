"""The pages in headless Chromium, opened as files."""

import shutil
from contextlib import closing
from pathlib import Path

import pytest

from benchmarks.browser import Browser, find_chromium
from opencompass_fastvllm.reporting.viewer import comparison_page, packing
from opencompass_fastvllm.reporting.viewer.document import render
from opencompass_fastvllm.reporting.viewer.packing import Group, pack
from opencompass_fastvllm.results.samples import DatasetResult
from tests.reporting.test_loop_start import DOUBT, WORK
from tests.support.commands import fastvllm
from tests.support.pictures import data_url, picture
from tests.support.sheets import sample
from tests.test_released import STORED

pytestmark = [
    pytest.mark.skipif(not find_chromium(), reason="chromium is not installed"),
    pytest.mark.xdist_group("browser"),
]
MARKUP = '</script></pre><!-- <img src="x"><u>under</u> &amp; {{ 1 }}'
THINKING = f"😀 {WORK}The needle (a+b) is here.\n</think>"


@pytest.fixture(scope="module")
def chromium():
    with closing(Browser()) as started:
        yield started


@pytest.fixture
def browser(chromium):
    chromium.events.clear()
    yield chromium
    # A script's errors, and whatever the page's policy refused.
    kinds = ("Runtime.exceptionThrown", "Log.entryAdded")
    assert [event for event in chromium.events if event.get("method") in kinds] == []


def show(browser, page, fragment=""):
    Path("page.html").write_text(page, encoding="utf-8")
    browser.open(Path("page.html"), fragment)
    browser.wait_for_reader()


def page_of(*groups):
    return render("viewer/base.html", pack(groups))


def texts(browser, selector):
    browser.wait_for_reader()
    return browser.evaluate(
        f"[...document.querySelectorAll({selector!r})].map((it) => it.textContent)"
    )


def count(browser, selector):
    return len(texts(browser, selector))


def search(browser, query, expected):
    browser.press("/")
    browser.call("Input.insertText", text=query)
    browser.wait_for(f"document.querySelector('#count').textContent === {expected!r}")
    browser.press("Enter")


def choose(browser, menu, value):
    browser.evaluate(
        f"Object.assign(document.querySelector({menu!r}), {{value: {value!r}}})"
        ".dispatchEvent(new Event('change'))"
    )


@pytest.fixture
def two_datasets(browser, monkeypatch):
    monkeypatch.setattr(packing, "CHUNK_CHARACTERS", 1000)
    unended = dict(answer_start=None, extracted=None)
    first = [
        sample("Solve: one", 0, True, output=THINKING + "It is 1.", answer_start=len(THINKING)),
        sample("Solve: one", 1, False, output="It is 2.", extracted="2", output_tokens=5),
    ]
    looping = dict(output=f"😀{WORK}{DOUBT * 50}", finish_reason="loop", output_tokens=700)
    second = [
        sample("Solve: two", 0, False, finish_reason="length", output_tokens=900, **unended),
        sample("Solve: two", 1, False, **looping, **unended),
    ]
    images = (data_url("red"), picture("blue"), "gone.png")
    pictured = [sample("What colour?", 0, None, images=images, output_tokens=2)]
    show(browser, page_of(Group("maths", [(first,), (second,)]), Group("vision", [(pictured,)])))


def test_the_grid_shows_each_state_and_a_click_opens_its_sample(browser, two_datasets):
    assert texts(browser, ".row .title") == ["one", "two", "What colour?"]
    states = browser.evaluate("[...document.querySelectorAll('.row .cell')].map((it) => it.title)")
    assert [state.split(", ")[:2] for state in states] == [
        ["right", "finished"], ["wrong", "finished"], ["wrong", "cut"], ["wrong", "looping"],
        ["unmarked", "finished"],
    ]  # fmt: skip
    assert texts(browser, ".thinking:not([open]) .text") == [THINKING]
    assert texts(browser, ".prompt .text, .answer .text") == ["Solve: one", "It is 1."]
    browser.click("#sample-1")
    assert texts(browser, ".value") == ["2", "1"] and not count(browser, ".thinking")
    browser.click("#sample-4")
    browser.wait_for("[...document.images].filter((it) => it.naturalWidth === 64).length === 2")
    assert "gone.png is not shown" in texts(browser, ".note")[0]


def test_the_keyboard_moves_unfolds_and_finds_the_loop(browser, two_datasets):
    browser.press("ArrowRight", "j")
    assert texts(browser, ".badge") == ["Wrong", "Looping"]
    browser.press("o")
    assert texts(browser, ".thinking[open] .loop") == [DOUBT * 50]
    top = browser.evaluate("document.querySelector('.loop').getBoundingClientRect().top")
    assert 0 < top < 800
    browser.press("Home", "h")
    assert count(browser, ".thinking:not([open])") == 1
    browser.press("t", "ArrowDown")
    assert count(browser, ".thinking[open]") == 1
    browser.wait_for("location.hash === '#sample=2'")
    browser.open(Path("page.html"), "#sample=3")
    assert texts(browser, ".badge") == ["Wrong", "Looping"]


def test_filters_combine_and_rows_sort_by_length(browser, two_datasets):
    choose(browser, "#order", "longest")
    assert texts(browser, ".row .length") == ["900", "10", "2"]
    browser.click(".chip[value=wrong]")
    assert texts(browser, ".row .length") == ["900", "5"]
    browser.click(".chip[value=looping]")
    assert texts(browser, "#count, .row .length") == ["1 question · 1 sample", "700"]
    choose(browser, "#group", "1")
    assert texts(browser, "#reader") == ["No sample matches."]


def test_search_reads_whole_outputs_and_prompts_as_plain_text(browser, two_datasets):
    search(browser, "NEEDLE (a+b)", "1 question · 1 sample")
    browser.wait_for_reader()
    browser.press("n")
    assert texts(browser, ".thinking[open] mark.current") == ["needle (a+b)"]
    search(browser, "solve: two", "1 question · 2 samples")
    browser.click("#search")
    browser.press("/")
    assert browser.evaluate("document.querySelector('#search').value") == "solve: two/"


def test_it_follows_the_systems_theme_and_fits_a_phone(browser, two_datasets):
    paper = "getComputedStyle(document.body).backgroundColor"
    browser.prefer("dark")
    assert browser.evaluate(paper) != "rgb(255, 255, 255)"
    browser.press("d")
    assert browser.evaluate(paper) == "rgb(255, 255, 255)"
    browser.resize(360, 700)
    width = browser.evaluate("document.documentElement.scrollWidth")
    browser.resize(1360, 800)
    assert width == 360


def test_only_the_rows_in_view_are_drawn(browser):
    questions = [([sample(f"Q{n}", 0, True, row=n)],) for n in range(5000)]
    show(browser, page_of(Group("many", questions)))
    browser.press("End")
    assert texts(browser, ".prompt .text, .row.chosen .title") == ["Q4999"] * 2
    assert count(browser, ".row") < 60


def test_flipped_questions_stand_side_by_side(browser):
    def sheet(side, **marks):
        samples = [
            sample(question, repeat, mark == "1", output=f"{side} {question} {mark}")
            for question, own in marks.items()
            for repeat, mark in enumerate(own)
        ]
        return DatasetResult("data", samples, None)

    a = sheet("A", up="10", same="10", down="11", alone="00")
    b = sheet("B", down="1101", same="0110", up="1111")
    show(browser, comparison_page("old", "new", [(a, b)], "Cannot tell."))
    assert texts(browser, ".row .title, .row .flip") == ["up", "gained", "down", "lost"]
    assert texts(browser, ".answer .text") == ["A up 0", "B up 1"]
    browser.click(".chip[value=lost]")
    assert texts(browser, ".row .title, .answer .text") == ["down", "A down 1", "B down 0"]
    tops = browser.evaluate("[...document.querySelectorAll('article')].map((it) => it.offsetTop)")
    assert tops[0] == tops[1]
    show(browser, comparison_page("old", "new", [(a, a)], ""))
    assert texts(browser, "#reader") == ["No question flipped."]


def test_outputs_prompts_and_names_are_text(browser):
    fields = dict(dataset=MARKUP, extracted=MARKUP, gold=MARKUP, images=(MARKUP,))
    a, b = (
        DatasetResult(MARKUP, [sample(MARKUP, 0, mark, output=MARKUP + "\ud83d", **fields)], None)
        for mark in (True, False)
    )
    show(browser, comparison_page(MARKUP, MARKUP, [(a, b)], MARKUP))
    assert texts(browser, ".verdict pre, option[value='0'], .prompt .text, .value") == [MARKUP] * 7
    assert texts(browser, ".answer .text") == [MARKUP + "?"] * 2
    assert not count(browser, "img, u")


def test_a_page_that_was_copied_in_part_says_so(browser):
    page = page_of(Group("data", [([sample("q", 0, True)],)]))
    show(browser, page[: page.rindex("<script")])
    assert "Copy it again" in texts(browser, "#reader")[0]


def test_the_report_of_a_first_release_run_works_away_from_its_run(browser):
    # With no config, nothing is scored, and OpenCompass need not load.
    shutil.copytree(STORED, "stored", ignore=shutil.ignore_patterns("configs"))
    fastvllm("report", "stored/run", "-o", "copy.html")
    shutil.rmtree("stored")
    browser.open(Path("copy.html"))
    cap, score = texts(browser, ".readout dd")[:2]
    browser.click(".caps svg")
    halved, lower = texts(browser, ".readout dd")[:2]
    assert abs(int(halved) - int(cap) / 2) <= 1 and float(lower) < float(score) == 75
    browser.click("#to-samples")
    browser.wait_for("document.querySelector('.row')?.offsetHeight")
    assert "m · stopped (unfinished)" in texts(browser, "#group option")
    assert texts(browser, ".answer .text") == [r"\boxed{1}"]
