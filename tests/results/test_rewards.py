import random

import pytest

from opencompass_fastvllm.results.compare import compare, pair_up
from opencompass_fastvllm.results.repeats import repeat_scores
from opencompass_fastvllm.results.samples import DatasetResult, EvaluatorScore
from opencompass_fastvllm.results.scores import score_of
from tests.support.samples import drawn_result, sample


def rewarded(rewards):
    """`rewards` has a list of repeats for each question."""
    samples = [
        sample(f"Q{question}", repeat, None, reward=reward)
        for question, own in enumerate(rewards)
        for repeat, reward in enumerate(own)
    ]
    mean = sum(map(sum, rewards)) / len(samples)
    score = EvaluatorScore("reward", mean, len(rewards), len(rewards[0]), is_percentage=False)
    return DatasetResult("data", samples, None, evaluator_scores=(score,))


def drawn(draw, levels, scale=1):
    return rewarded([[scale * draw.gauss(level, 1) for _ in range(3)] for level in levels])


def test_the_intervals_hold_the_truth_95_times_in_100():
    draw, covered, told_apart = random.Random(0), 0, 0
    for _ in range(1000):
        levels = [draw.gauss(-3, 2) for _ in range(20)]
        a, b = drawn(draw, levels), drawn(draw, levels)
        covered += score_of(a).low < -3 < score_of(a).high
        told_apart += compare(a, b).verdict != "cannot tell"
    assert 930 <= covered <= 970 and told_apart <= 70


@pytest.mark.parametrize("scale", [0.001, 1000])
def test_a_comparison_does_not_depend_on_the_rewards_unit(scale):
    plain, scaled = (
        compare(*(drawn(random.Random(n), [n / 2] * 30, each) for n in (0, 1)))
        for each in (1, scale)
    )
    assert (scaled.p, scaled.low) == pytest.approx((plain.p, scale * plain.low))


def test_only_rewards_of_0_and_1_compare_with_an_accuracy():
    accuracy = drawn_result(random.Random(0), [1, 0], 2)
    assert compare(accuracy, rewarded([[1, 1], [1, 1]])).difference == 50
    graded = rewarded([[0.5, 1], [1, 1]])
    assert not pair_up([accuracy], [graded]) and repeat_scores(graded) is None
