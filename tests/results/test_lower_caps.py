from types import SimpleNamespace

import pytest

from opencompass_fastvllm.reporting.cap_plot import MOST_STEPS, cap_plot
from opencompass_fastvllm.results.lower_caps import at_caps
from opencompass_fastvllm.results.run_sheets import ReportedSheet
from opencompass_fastvllm.results.samples import DatasetResult
from tests.support.sheets import sample


def reported(lengths, marks=(True, True, False), outputs=3, whole=True):
    pairs = enumerate(zip(marks, lengths, strict=True))
    samples = [sample(f"Q{n}", 0, mark, output_tokens=length) for n, (mark, length) in pairs]
    entry = SimpleNamespace(samples=outputs, prompt_tokens=15)
    return ReportedSheet(DatasetResult("data", samples, None), [entry], whole)


def test_a_longer_output_is_wrong_and_costs_only_up_to_the_cap():
    below, exact, full = at_caps(reported([10, 20, 40]), [19, 20, 40])
    assert below.score == pytest.approx(100 / 3)
    kv = (5 * 50 + 50 + 200 + 200) / (5 * 70 + 50 + 200 + 800)
    assert exact == pytest.approx((20, 200 / 3, 100 / 3, 100 * 50 / 70, 100 * kv))
    assert full == pytest.approx((40, 200 / 3, 0, 100, 100))


def test_the_plot_passes_through_the_usual_caps_and_ends_at_the_longest_output():
    caps = [point[0] for point in cap_plot(reported([10, 9000, 31_111]))["points"]]
    assert {4096, 8192, 16_384} < set(caps) and caps[-1] == 31_111 and len(caps) <= MOST_STEPS + 1


@pytest.mark.parametrize(
    "doubt",
    [dict(lengths=[5, None, 5]), dict(marks=[None] * 3), dict(outputs=6), dict(whole=False)],
)
def test_there_is_no_plot_without_every_mark_and_every_outputs_own_length(doubt):
    assert cap_plot(reported(**dict(lengths=[10, 20, 40]) | doubt)) is None
