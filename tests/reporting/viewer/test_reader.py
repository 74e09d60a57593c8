from pathlib import Path

import pytest

from benchmarks.browser import (
    open_file,
    wait_for_reader,
    wait_until,
)
from opencompass_fastvllm.reporting.viewer import comparison_page
from opencompass_fastvllm.reporting.viewer.packing import Group
from opencompass_fastvllm.results.samples import DatasetResult
from tests.reporting.test_loop_start import DOUBT
from tests.reporting.viewer.page import (
    MARKUP,
    address_of,
    answers,
    count,
    one_output,
    page_of,
    press,
    search,
    show,
    texts,
)
from tests.support.samples import sample

pytestmark = pytest.mark.xdist_group("browser")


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


def test_a_verdict_and_the_lack_of_one_are_shown(tab):
    judged = sample("one", 0, True, verdict="A")
    unread = sample("two", 0, None, verdict=MARKUP, grading_error="the reply is neither A nor B")
    show(tab, page_of(Group("data", [([judged],), ([unread],)])))
    assert texts(tab, ".verdict .value") == ["A"] and not count(tab, ".no-grade")
    press(tab, "ArrowDown")
    assert texts(tab, ".verdict .value") == [MARKUP] and texts(tab, ".badge") == ["Not graded"]
    assert "neither A nor B" in texts(tab, ".no-grade")[0]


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


def test_the_switch_to_raw_text_leaves_the_loop_in_view(tab, two_datasets):
    tab.click("#sample-3")
    wait_for_reader(tab)
    press(tab, "o", "r")
    assert texts(tab, ".thinking[open] .loop") == [DOUBT * 50]
