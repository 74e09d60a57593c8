import numpy as np
import pytest

from opencompass_fastvllm.results.paired import Means, holm, paired


def drawn(draw, chances, repeats):
    return Means(dict(enumerate(draw.binomial(repeats, chances) / repeats)), repeats)


def models(draw, kind, questions):
    """Two models' chances on fresh questions."""
    first = draw.beta(0.4, 0.3, questions)
    return first, {
        "equal": first,
        "a little worse": first**1.3,
        "fails on a few": np.where(draw.random(questions) < 0.06, 0, first),
        "unrelated": draw.beta(0.5, 0.5, questions),
    }[kind]


@pytest.mark.parametrize("kind", ["equal", "a little worse", "fails on a few", "unrelated"])
@pytest.mark.parametrize(("questions", "repeats"), [(10, 1), (30, 1), (30, 8), (30, 64), (200, 4)])
def test_the_interval_holds_the_true_difference(kind, questions, repeats):
    draw = np.random.default_rng(0)
    truth = np.subtract(*models(draw, kind, 400_000)[::-1]).mean()
    held = 0
    for _ in range(300):
        found = paired(
            *(drawn(draw, chances, repeats) for chances in models(draw, kind, questions))
        )
        held += found.low <= truth <= found.high
        assert (found.p < 0.05) == (not found.low <= 0 <= found.high)
    print(f"coverage: {held / 300:.3f}")
    assert 0.92 <= held / 300 <= (0.99 if questions == 200 else 1)


def test_two_runs_that_agree_are_not_taken_for_certain():
    same = Means(dict.fromkeys(range(30), 1.0), 1)
    found = paired(same, same)
    assert found.p == 1 and found.low < -0.05


def test_the_questions_that_it_asks_for_do_tell():
    draw = np.random.default_rng(1)

    def trial(questions):
        return paired(
            *(drawn(draw, chances, 4) for chances in models(draw, "a little worse", questions))
        )

    needed = trial(20_000).questions_needed
    assert 0.7 < np.mean([trial(needed).p < 0.05 for _ in range(200)]) < 0.9


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
