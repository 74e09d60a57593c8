import itertools
from statistics import fmean

import pytest

from opencompass_fastvllm.results import votes
from opencompass_fastvllm.results.repeats import repeat_scores
from opencompass_fastvllm.results.samples import DatasetResult
from opencompass_fastvllm.storage.origins import Origin
from tests.support.samples import sample

OURS = Origin(scoring={"eval_cfg.evaluator.type": "FinalAnswerEvaluator"})


def marked(*repeats, questions="abcd"):
    """Each repeat is a string with a 1 for each right answer."""
    samples = [
        sample(question, 0, mark == "1", extracted=mark)
        for marks in repeats
        for question, mark in zip(questions, marks, strict=True)
    ]
    return DatasetResult("data", samples, None)


def voting(answers, right="7", gold="7", origin=OURS):
    samples = [sample("q", 0, answer == right, extracted=answer, gold=gold) for answer in answers]
    return repeat_scores(DatasetResult("data", samples, origin))


def test_pass_at_k_is_the_mean_over_every_choice_of_k_repeats():
    repeats = ["1100", "1010", "1000", "1100", "1000", "1100"]
    scores = repeat_scores(marked(*repeats))
    assert list(scores.pass_at) == [1, 2, 4, 6]
    for k, score in scores.pass_at.items():
        choices = itertools.combinations(repeats, k)
        solved = ["1" in marks for chosen in choices for marks in zip(*chosen, strict=True)]
        assert score == pytest.approx(100 * fmean(solved))


def test_the_spread_is_between_whole_repeats():
    scores = repeat_scores(marked("1000", "1100", "1110"))
    assert scores.each_repeat == [25, 50, 75] and scores.deviation == 25


def test_unmarked_or_uneven_repeats_give_nothing():
    assert (
        repeat_scores(DatasetResult("data", [sample("a", n, None) for n in range(2)], None)) is None
    )
    assert repeat_scores(marked("10110", questions="aaabb")) is None


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        (["7", "7", "1", "2", "3"], 100),
        (["7", "1", "1"], 0),
        (["7", "7", "1", "1", "2", "2", "3"], 100 / 3),
        (["7", None, None], 100),
        ([None, None], 0),
        (["7", "7", "0.5", r"\frac{1}{2}", "1/2"], 0),
        (["7", "7", "0.5", r"\frac{1}{2}", "x^2"], 50),
        (["7", "7", "A", "B", r"\frac{1"], 100),
    ],
)
def test_equivalent_answers_vote_together_ties_share_and_missing_ones_abstain(answers, expected):
    assert voting(answers).majority == pytest.approx(expected)


def test_another_evaluator_gets_a_vote_only_if_its_right_answers_equal_the_gold():
    assert voting(["7", "7", "1"], gold="3 + 4 = 7\n#### 7", origin=None).majority == 100
    code = voting(["return 1", "return 1", "pass"], "return 1", "HumanEval/0", origin=None)
    assert code.majority is None and "no short answers" in code.why_no_majority
    assert code.pass_at[3] == 100
    assert voting([None, None], right=None, origin=None).majority is None


def test_the_answers_of_stocks_maths_evaluator_are_read_out_of_their_lists():
    origin = Origin(scoring={"eval_cfg.evaluator.type": "MATHVerifyEvaluator"})
    answers = ["[7, '7']", "[7, '7']", r"[1/2, '\\frac{1}{2}']", "[0.5, '0.5']"]
    assert voting(answers, right="[7, '7']", origin=origin).majority == 50


def test_a_vote_that_takes_too_long_is_left_out_and_not_guessed(monkeypatch):
    monkeypatch.setattr(votes, "PATIENCE_SECONDS", -1)
    scores = voting(["7", "7", "0.5", r"\frac{1}{2}", "1/2"])
    assert scores.majority is None and "took over" in scores.why_no_majority
