"""Tests the pages in headless Chromium, opened as files."""

import random
import shutil
from itertools import product
from pathlib import Path

import pytest

from benchmarks.browser import (
    CHROMIUM,
    VIEWPORT,
    chromium_tab,
    open_file,
    wait_for_reader,
    wait_until,
)
from opencompass_fastvllm.reporting.viewer import comparison_page, packing
from opencompass_fastvllm.reporting.viewer.document import render
from opencompass_fastvllm.reporting.viewer.packing import Group, pack
from opencompass_fastvllm.results.compare import comparisons_of
from opencompass_fastvllm.results.samples import DatasetResult
from tests.reporting.test_loop_start import DOUBT, WORK
from tests.support.commands import fastvllm
from tests.support.pictures import data_url, picture
from tests.support.samples import drawn_result, sample
from tests.test_released import STORED

pytestmark = [
    pytest.mark.skipif(not CHROMIUM, reason="chromium is not installed"),
    pytest.mark.xdist_group("browser"),
]
MARKUP = '</script></pre><!-- <img src="x"><u>under</u> &amp; {{ 1 }}'
THINKING = f"😀 {WORK}The needle (a+b) is here.\n</think>"


@pytest.fixture(scope="module")
def chromium():
    with chromium_tab() as tab:
        errors = []
        # A script's errors, and whatever the page's security policy refused.
        tab.on("pageerror", lambda error: errors.append(error))
        tab.on("console", lambda message: errors.append(message.text))
        yield tab, errors


@pytest.fixture
def tab(chromium):
    tab, errors = chromium
    errors.clear()
    yield tab
    assert errors == []


@pytest.fixture
def released_report():
    # With no config, nothing is scored, and OpenCompass need not load.
    shutil.copytree(STORED, "stored", ignore=shutil.ignore_patterns("configs"))
    fastvllm("report", "stored/run", "-o", "copy.html")
    shutil.rmtree("stored")
    return Path("copy.html")


def show(tab, page, address=""):
    Path("page.html").write_text(page, encoding="utf-8")
    open_file(tab, Path("page.html"), address)
    wait_for_reader(tab)


def press(tab, *keys):
    for key in keys:
        tab.keyboard.press(key)


def page_of(*groups):
    return render("viewer/base.html", pack(groups))


def texts(tab, selector):
    wait_for_reader(tab)
    return tab.locator(selector).all_text_contents()


def count(tab, selector):
    return len(texts(tab, selector))


def search(tab, query, expected):
    press(tab, "/")
    tab.keyboard.insert_text(query)
    wait_until(tab, f"document.querySelector('#count').textContent === {expected!r}")
    press(tab, "Enter")


@pytest.fixture
def two_datasets(tab, monkeypatch):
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
    show(tab, page_of(Group("maths", [(first,), (second,)]), Group("vision", [(pictured,)])))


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


def test_search_reads_whole_outputs_and_prompts_as_plain_text(tab, two_datasets):
    search(tab, "NEEDLE (a+b)", "1 question · 1 sample")
    wait_for_reader(tab)
    press(tab, "n")
    assert texts(tab, ".thinking[open] mark.current") == ["needle (a+b)"]
    search(tab, "solve: two", "1 question · 2 samples")
    tab.click("#search")
    press(tab, "/")
    assert tab.evaluate("document.querySelector('#search').value") == "solve: two/"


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


def test_flipped_questions_stand_side_by_side(tab):
    def result(side, **grades):
        samples = [
            sample(question, repeat, grade == "1", output=f"{side} {question} {grade}")
            for question, repeats in grades.items()
            for repeat, grade in enumerate(repeats)
        ]
        return DatasetResult("data", samples, None)

    a = result("A", up="10", same="10", down="11", alone="00")
    b = result("B", down="1101", same="0110", up="1111")
    show(tab, comparison_page("old", "new", [(a, b)]))
    assert texts(tab, ".row .title, .row .flip") == ["up", "gained", "down", "lost"]
    assert texts(tab, ".answer .text") == ["A up 0", "B up 1"]
    tab.click(".chip[value=lost]")
    assert texts(tab, ".row .title, .answer .text") == ["down", "A down 1", "B down 0"]
    tops = tab.evaluate("[...document.querySelectorAll('article')].map((node) => node.offsetTop)")
    assert tops[0] == tops[1]
    show(tab, comparison_page("old", "new", [(a, a)]))
    assert texts(tab, "#reader") == ["No question flipped."]


def address_of(tab):
    # The page writes its address after this pause, and timers of one length fire in order.
    return tab.evaluate(
        "new Promise((done) => setTimeout(() => done(location.hash), ADDRESS_PAUSE))"
    )


def go_to(tab, address):
    """Change the address of the open page, as pasting a link into its tab does."""
    tab.evaluate(
        """(address) => new Promise((done) => {
            addEventListener("hashchange", () => done(), {once: true});
            location.hash = address;
        })""",
        address,
    )


def answers(tab):
    return texts(tab, ".answer .text")


def run_page(models, questions, datasets, rows_per_dataset):
    """Make a page of merged datasets, in which each output spells out its sample's identity."""

    def repeats(model, question):
        return [
            sample(
                question, repeat, True, dataset=dataset, output=f"{model} {dataset} {question} {n}"
            )
            for repeat, (dataset, n) in enumerate(product(datasets, range(rows_per_dataset)))
        ]

    name = datasets[0] if len(datasets) == 1 else "run*"
    return page_of(
        *(
            Group(name, [(repeats(model, question),) for question in questions], model=model)
            for model in models
        )
    )


def test_an_address_opens_the_same_sample_after_the_run_has_grown(tab):
    show(tab, run_page(["m"], ["q", "q-2"], ["run1"], 2))
    press(tab, "j", "l")
    address = address_of(tab)
    show(tab, run_page(["other", "m"], ["new", "q", "q-2"], ["run0", "run1"], 3), address)
    assert answers(tab) == ["m run1 q-2 1"]
    assert address_of(tab) == address == "#sample?model=m&dataset=run1&question=q-2&repeat=1"


def test_an_address_opens_its_sample_though_filters_hide_it(tab, two_datasets):
    press(tab, "l")
    address = address_of(tab)
    tab.select_option("#group", "1")
    tab.click(".chip[value=finished]")
    search(tab, "colour", "1 question · 1 sample")
    assert address_of(tab) != address
    go_to(tab, address)
    assert answers(tab) == ["It is 2."]
    assert texts(tab, "#count, .chip[aria-pressed=true]") == ["3 questions · 5 samples"]
    assert tab.input_value("#search") == tab.input_value("#group") == ""


def test_the_address_still_names_the_sample_after_a_visit_to_the_summary(tab, released_report):
    open_file(tab, released_report, "#sample")
    wait_for_reader(tab)
    press(tab, "j")
    shown = texts(tab, "#reader")
    assert "model=budgeted&dataset=finished" in address_of(tab)
    go_to(tab, tab.get_attribute("#to-summary", "href"))
    assert address_of(tab) == "#overview"
    go_to(tab, tab.get_attribute("#to-samples", "href"))
    open_file(tab, released_report, address_of(tab))
    assert texts(tab, "#reader") == shown


def test_an_address_opens_the_same_sample_on_both_sides_of_a_comparison(tab):
    def result(side, grades):
        samples = [
            sample("q", repeat, grade == "1", output=f"{side} {repeat}")
            for repeat, grade in enumerate(grades)
        ]
        return DatasetResult("data", samples, None)

    a, b = result("A", "001"), result("B", "110")
    show(tab, comparison_page("old", "new", [(a, b)]))
    press(tab, *"lllll")
    assert answers(tab) == ["A 2", "B 2"]
    address = address_of(tab)
    open_file(tab, Path("page.html"), address)
    assert answers(tab) == ["A 2", "B 2"]
    go_to(tab, address[: address.rindex("&model")])
    assert "names no sample" in texts(tab, "#reader")[0]
    show(tab, comparison_page("new", "old", [(b, a)]), address)
    assert answers(tab) == ["B 2", "A 2"]


def test_an_address_that_names_no_sample_says_so_and_opens_none(tab):
    known = "#sample?model=m&dataset=run0&question=q&repeat=1"
    changes = [
        ("=m", "=n"),
        ("run0", "run1"),
        ("=q", "=%"),
        ("=1", "=2"),
        ("=1", "="),
        ("&repeat=1", ""),
    ]
    show(tab, run_page(["m"], ["q"], ["run0"], 2), "#sample=1")
    assert address_of(tab) == "#sample=1"
    assert "names no sample" in texts(tab, "#reader")[0]
    for old, new in changes:
        go_to(tab, known)
        assert answers(tab) == ["m run0 q 1"]
        go_to(tab, known.replace(old, new))
        assert "names no sample" in texts(tab, "#reader")[0]
        assert not count(tab, ".row.chosen, .cell[aria-selected=true]")
    press(tab, "j")
    assert answers(tab) == ["m run0 q 0"]
    show(tab, run_page(["m", "m"], ["q"], ["run0"], 2), known)
    assert "names no sample" in texts(tab, "#reader")[0]


# An unfinished dataset has prompts only if it borrows them from a finished repeat.
@pytest.mark.parametrize(("prompt", "unfinished"), [("", set()), ("q", {"data"})])
def test_an_address_in_an_unfinished_dataset_opens_no_other_repeat(tab, prompt, unfinished):
    def page_with(rows, prompt, unfinished):
        samples = [
            sample("q", repeat, None, prompt=prompt, row=row, output=f"row {row}")
            for repeat, row in enumerate(rows)
        ]
        return page_of(Group("data", [(samples,)], unfinished=frozenset(unfinished)))

    show(tab, page_with([12], prompt, unfinished))
    address = address_of(tab)
    show(tab, page_with([0, 12], prompt, unfinished), address)
    assert answers(tab) == ["row 12"]
    show(tab, page_with([0, 6, 12], "q", set()), address)
    assert "names no sample" in texts(tab, "#reader")[0]


def test_outputs_prompts_and_names_are_text(tab):
    fields = dict(dataset=MARKUP, extracted=MARKUP, gold=MARKUP, images=(MARKUP,))
    a, b = (
        DatasetResult(MARKUP, [sample(MARKUP, 0, grade, output=MARKUP + "\ud83d", **fields)], None)
        for grade in (True, False)
    )
    show(tab, comparison_page(MARKUP, f"{MARKUP} B", [(a, b)], notes=[MARKUP]))
    assert texts(tab, "#outcome .note, option[value='0'], .prompt .text, .value") == [MARKUP] * 7
    assert texts(tab, ".answer .text") == [MARKUP + "?"] * 2
    assert not count(tab, "img, u")
    open_file(tab, Path("page.html"), address_of(tab))
    assert answers(tab) == [MARKUP + "?"] * 2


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


def test_a_verdict_and_the_lack_of_one_are_shown(tab):
    judged = sample("one", 0, True, verdict="A")
    unread = sample("two", 0, None, verdict=MARKUP, grading_error="the reply is neither A nor B")
    show(tab, page_of(Group("data", [([judged],), ([unread],)])))
    assert texts(tab, ".verdict .value") == ["A"] and not count(tab, ".no-grade")
    press(tab, "ArrowDown")
    assert texts(tab, ".verdict .value") == [MARKUP] and texts(tab, ".badge") == ["Not graded"]
    assert "neither A nor B" in texts(tab, ".no-grade")[0]


def test_rewards_are_shown_and_decide_which_side_gained(tab):
    def side(*rewards):
        samples = [sample("one", n, None, reward=reward) for n, reward in enumerate(rewards)]
        return DatasetResult("data", samples, None)

    show(tab, comparison_page("a", "b", [(side(0.25, -2), side(0, 0.5))]))
    assert texts(tab, ".badge") == ["Reward -2", "Reward 0.5"] and count(tab, ".flip.gained")
    assert texts(tab, ".repeats > .quiet") == ["mean reward -0.875", "mean reward 0.25"]


def is_in_view(tab, selector):
    """Tell whether there are such elements, and nothing covers or clips their corners."""
    wait_for_reader(tab)
    return tab.locator(selector).evaluate_all(
        """(nodes) => nodes.length > 0 && nodes.every((node) => {
            const { left, top, right, bottom } = node.getBoundingClientRect();
            const corners = [[left + 3, top + 3], [right - 3, bottom - 3]];
            return corners.every((corner) => node.contains(document.elementFromPoint(...corner)));
        })"""
    )


def test_a_comparison_opens_on_all_its_verdicts(tab):
    draw = random.Random(0)
    pairs = [
        tuple(drawn_result(draw, [chance] * 30, 2, name=f"data{n}") for chance in chances)
        for n, chances in enumerate([(0.1, 0.9), (0.9, 0.1), (0.5, 0.5), (0.2, 0.9)])
    ]
    notes = ["Graded as `fastvllm score <b>` does."]
    show(tab, comparison_page("a" * 300, "b" * 300, pairs, comparisons_of(pairs), notes))
    verdicts = [text[:10] for text in texts(tab, "[data-verdict]")]
    assert verdicts[:4] == ["B is bette", "B is worse", "Cannot tel", "B is bette"]
    assert is_in_view(tab, ".verdicts > *, .versus .side, #theme")
    assert texts(tab, "#outcome code") == ["fastvllm score <b>"]


def one_output(tab, output, **fields):
    show(tab, page_of(Group("data", [([sample("q", 0, True, output=output, **fields)],)])))


def test_mathematics_is_drawn_until_it_is_searched_or_switched_to_raw(tab):
    output = r"😀 $5 and $10 give \(\frac{a}{b} < \sin c\), so $$x^2$$ `$y$` \(\nonsense\)"
    one_output(tab, output, gold=r"\sqrt{3}")
    assert answers(tab) == ["😀 $5 and $10 give ab<sin\u2061c, so x2 `$y$` \\(\\nonsense\\)"]
    assert texts(tab, ".answer mfrac, .answer msup, .value, .both msqrt") == [
        "1", r"\sqrt{3}", "3", "ab", "x2",
    ]  # fmt: skip
    press(tab, "r")
    assert answers(tab) == [output] and not count(tab, "math")
    tab.click("#raw")
    search(tab, r"give \(\frac", "1 question · 1 sample")
    wait_until(tab, "document.querySelector('mark')")
    assert texts(tab, "mark, .answer math") == [r"give \(\frac", "x2"]


def test_a_formula_makes_no_link_or_style_and_stays_in_its_box(tab):
    formulas = [
        r"\text{<img src=x>}", r"\operatorname{<u>}", r"\color{white} x", r"\eqref{a}",
        r"\begin{align}x\label{reader}\end{align}", r"a\hspace{9999em}b", "x^{" * 500 + "}" * 500,
    ]  # fmt: skip
    one_output(tab, " ".join(rf"\({formula}\)" for formula in formulas))
    assert count(tab, "#reader math") >= 4 and "<u>" in answers(tab)[0]
    assert not count(tab, "#reader :is(img, u, a, [href], [id], [style*=color])")
    assert tab.evaluate("byId('reader').scrollWidth === byId('reader').clientWidth")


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


def test_the_switch_to_raw_text_leaves_the_loop_in_view(tab, two_datasets):
    tab.click("#sample-3")
    wait_for_reader(tab)
    press(tab, "o", "r")
    assert texts(tab, ".thinking[open] .loop") == [DOUBT * 50]
