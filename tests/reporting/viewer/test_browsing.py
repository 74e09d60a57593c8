from pathlib import Path

import pytest

from benchmarks.browser import (
    VIEWPORT,
    open_file,
    wait_for_reader,
    wait_until,
)
from opencompass_fastvllm.reporting.viewer.packing import Group
from tests.reporting.test_loop_start import DOUBT
from tests.reporting.viewer.page import (
    THINKING,
    answers,
    count,
    is_in_view,
    page_of,
    press,
    show,
    texts,
)
from tests.support.samples import sample

pytestmark = pytest.mark.xdist_group("browser")


def test_the_grid_shows_each_state_and_a_click_opens_its_sample(tab, two_datasets):
    assert texts(tab, ".row .title") == ["one", "two", "What colour?"]
    states = tab.evaluate("[...document.querySelectorAll('.row .cell')].map((node) => node.title)")
    assert [state.split(", ")[:2] for state in states] == [
        ["right", "finished"], ["wrong", "finished"], ["wrong", "cut"], ["wrong", "looping"],
        ["ungraded", "finished"],
    ]  # fmt: skip
    assert texts(tab, ".thinking:not([open]) .text") == [THINKING]
    assert texts(tab, ".prompt .text, .answer .text") == ["Solve: one", "It is 1."]
    tab.click("#sample-1")
    assert texts(tab, ".value") == ["2", "1"] and not count(tab, ".thinking")
    tab.click("#sample-4")
    wait_until(tab, "[...document.images].filter((node) => node.naturalWidth === 64).length === 2")
    assert "gone.png is not shown" in texts(tab, "#reader .note")[0]


def test_the_keyboard_moves_unfolds_and_finds_the_loop(tab, two_datasets):
    press(tab, "ArrowRight", "j")
    assert texts(tab, ".badge") == ["Wrong", "Looping"]
    press(tab, "o")
    assert texts(tab, ".thinking[open] .loop") == [DOUBT * 50]
    top = tab.evaluate("document.querySelector('.loop').getBoundingClientRect().top")
    assert 0 < top < 800
    press(tab, "Home", "h")
    assert count(tab, ".thinking:not([open])") == 1
    press(tab, "t", "ArrowDown")
    assert count(tab, ".thinking[open]") == 1


def test_filters_combine_and_rows_sort_by_length(tab, two_datasets):
    tab.select_option("#order", "longest")
    assert texts(tab, ".row .length") == ["900", "10", "2"]
    tab.click(".chip[value=wrong]")
    assert texts(tab, ".row .length") == ["900", "5"]
    tab.click(".chip[value=looping]")
    assert texts(tab, "#count, .row .length") == ["1 question · 1 sample", "700"]
    tab.select_option("#group", "1")
    assert texts(tab, "#reader") == ["No sample matches."]


def test_the_page_remembers_a_change_of_theme_and_fits_a_phone(tab, two_datasets):
    paper = "getComputedStyle(document.body).backgroundColor"
    tab.emulate_media(color_scheme="dark")
    assert tab.evaluate(paper) != "rgb(255, 255, 255)"
    press(tab, "d")
    assert tab.evaluate(paper) == "rgb(255, 255, 255)"
    open_file(tab, Path("page.html"))
    wait_for_reader(tab)
    assert tab.evaluate(paper) == "rgb(255, 255, 255)"
    tab.set_viewport_size({"width": 360, "height": 700})
    width = tab.evaluate("document.documentElement.scrollWidth")
    tab.set_viewport_size(VIEWPORT)
    assert width == 360


def test_only_the_rows_in_view_are_drawn(tab):
    questions = [([sample(f"Q{n}", 0, True, row=n)],) for n in range(5000)]
    show(tab, page_of(Group("many", questions)))
    press(tab, "End")
    assert texts(tab, ".prompt .text, .row.chosen .title") == ["Q4999"] * 2
    assert count(tab, ".row") < 60


def test_a_page_that_was_copied_in_part_says_so(tab):
    page = page_of(Group("data", [([sample("q", 0, True)],)]))
    show(tab, page[: page.rindex("<script")])
    assert "Copy it again" in texts(tab, "#reader")[0]


def test_the_report_of_a_first_release_run_works_away_from_its_run(tab, released_report):
    open_file(tab, released_report)
    limit, score = texts(tab, ".readout dd")[:2]
    tab.click(".caps svg")
    halved, lower = texts(tab, ".readout dd")[:2]
    assert abs(int(halved) - int(limit) / 2) <= 1 and float(lower) < float(score) == 75
    tab.click("#to-samples")
    wait_until(tab, "document.querySelector('.row')?.offsetHeight")
    assert "stopped (unfinished) · m" in texts(tab, "#group option")
    assert texts(tab, ".answer menclose") == ["1"]


def test_long_names_and_64_repeats_leave_the_question_and_answer_in_view(tab):
    repeats = [
        sample("What is it?", n, n < 20, extracted=f"answer {max(n, 19)}", output=f"repeat {n}")
        for n in range(64)
    ]
    models = [f"{'long-' * 40}{step}" for step in (1, 2)]
    show(tab, page_of(*(Group("aime", [(repeats,)], model=name) for name in models)))
    assert texts(tab, ".heading .dataset") == ["aime"] * 2
    assert is_in_view(tab, ".dataset, .title, .answer .text")
    tab.click(".repeat")
    assert answers(tab) == ["repeat 1"] and texts(tab, ".repeat")[0] == "answer 19×20"
    tab.select_option("#order", "longest")
    assert is_in_view(tab, ".dataset, .title, .answer .text")
