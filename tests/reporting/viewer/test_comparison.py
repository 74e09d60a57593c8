import random

import pytest

from opencompass_fastvllm.reporting.viewer import comparison_page
from opencompass_fastvllm.results.compare import comparisons_of
from opencompass_fastvllm.results.samples import DatasetResult
from tests.reporting.viewer.page import (
    count,
    is_in_view,
    show,
    texts,
)
from tests.support.samples import drawn_result, sample

pytestmark = pytest.mark.xdist_group("browser")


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


def test_rewards_are_shown_and_decide_which_side_gained(tab):
    def side(*rewards):
        samples = [sample("one", n, None, reward=reward) for n, reward in enumerate(rewards)]
        return DatasetResult("data", samples, None)

    show(tab, comparison_page("a", "b", [(side(0.25, -2), side(0, 0.5))]))
    assert texts(tab, ".badge") == ["Reward -2", "Reward 0.5"] and count(tab, ".flip.gained")
    assert texts(tab, ".repeats > .quiet") == ["mean reward -0.875", "mean reward 0.25"]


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
