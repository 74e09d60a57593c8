import pytest

from opencompass_fastvllm.reporting.limit_plot import MOST_STEPS, limit_plot
from opencompass_fastvllm.results.lower_limits import at_limits
from opencompass_fastvllm.results.samples import DatasetResult
from tests.support.samples import sample


def reported(lengths, grades=(True, True, False), **fields):
    pairs = enumerate(zip(grades, lengths, strict=True))
    samples = [sample(f"Q{n}", 0, grade, output_tokens=length) for n, (grade, length) in pairs]
    return DatasetResult("data", samples, None, **dict(prompt_tokens=15) | fields)


def test_a_longer_output_is_wrong_and_costs_only_up_to_the_limit():
    below, exact, full = at_limits(reported([10, 20, 40]), [19, 20, 40])
    assert below.score == pytest.approx(100 / 3)
    kv = (5 * 50 + 50 + 200 + 200) / (5 * 70 + 50 + 200 + 800)
    assert exact == pytest.approx((20, 200 / 3, 100 / 3, 100 * 50 / 70, 100 * kv))
    assert full == pytest.approx((40, 200 / 3, 0, 100, 100))


def test_the_plot_passes_through_the_usual_limits_and_ends_at_the_longest_output():
    limits = [point[0] for point in limit_plot(reported([10, 9000, 31_111]))["points"]]
    assert (
        {4096, 8192, 16_384} < set(limits)
        and limits[-1] == 31_111
        and len(limits) <= MOST_STEPS + 1
    )


@pytest.mark.parametrize(
    "doubt",
    [
        dict(lengths=[5, None, 5]),
        dict(grades=[None] * 3),
        dict(prompt_tokens=None),
        dict(unfinished={"data"}),
    ],
)
def test_there_is_no_plot_without_every_grade_and_every_outputs_own_length(doubt):
    assert limit_plot(reported(**dict(lengths=[10, 20, 40]) | doubt)) is None
