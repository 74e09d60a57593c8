import random
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opencompass_fastvllm.results.intervals import over_questions, wilson
from opencompass_fastvllm.results.results_file import read_grades
from opencompass_fastvllm.results.samples import DatasetResult
from opencompass_fastvllm.results.scores import score_of


def test_one_repeat_gives_wilsons_interval():
    assert over_questions([1] * 24 + [0] * 6, 1) == pytest.approx((0.6269, 0.9050), abs=1e-4)


def test_repeats_that_agree_add_nothing():
    means = [1] * 24 + [0] * 6
    assert over_questions(means, 64) == over_questions(means, 1)


@given(st.lists(st.integers(0, 8), min_size=1, max_size=40))
def test_it_holds_the_score_and_lies_between_the_two_extremes(counts):
    means, questions = [count / 8 for count in counts], len(counts)
    (low, high), share = over_questions(means, 8), fmean(means)
    widest, narrowest = wilson(share, questions), wilson(share, 8 * questions)
    ordered = [widest[0], low, narrowest[0], share, narrowest[1], high, widest[1]]
    assert [round(value, 9) for value in ordered] == sorted(round(value, 9) for value in ordered)


@pytest.mark.parametrize(("easy", "hard"), [(0.6, 0.15), (0.2, 0.5), (2, 2), (0.9, 0.06)])
def test_it_covers_the_truth_when_questions_differ_in_difficulty(easy, hard):
    draw, covered = random.Random(0), 0
    for _ in range(1000):
        chances = [draw.betavariate(easy, hard) for _ in range(30)]
        low, high = over_questions([fmean(draw.random() < p for _ in range(8)) for p in chances], 8)
        covered += low <= easy / (easy + hard) <= high
    assert 930 <= covered <= 995


def score(results, samples, repeats=1):
    grades = read_grades(results, samples, repeats)
    scores = (grades.score,) if grades else ()
    result = DatasetResult("data", [], None, evaluator_scores=scores, planned_repeats=repeats)
    return score_of(result).rounded()


def test_without_verdicts_that_add_up_the_interval_is_the_widest():
    wrong = [dict(example_abbr=str(n), correct=[n < 5, n < 9]) for n in range(30)]
    for details in (None, wrong):
        found = score({"accuracy (2 runs average)": 80.0, "details": details}, 60, 2)
        assert (found.questions, found.repeats, found.low, found.high) == (30, 2, 62.69, 90.5)


def test_a_metric_that_is_no_share_gets_no_interval_and_an_error_no_score():
    assert score({"score": 31.0}, 10)[3:6] == (31.0, None, None)
    assert score({"error": "lengths differ"}, 10).score is None


def test_where_opencompass_reports_only_the_last_repeat():
    rows = {str(n): dict(predictions=it, references="A") for n, it in enumerate("AAAB" + "ABBB")}
    whole = score({"accuracy": 25.0, "details": {"type": "GEN", **rows}}, 8, 2)
    assert (whole.score, whole.questions, whole.repeats, whole.partial) == (50, 4, 2, False)
    last = score({"accuracy": 25.0}, 8, 2)
    assert (last.score, last.questions, last.repeats, last.partial) == (25, 4, 1, True)
