from dataclasses import replace

import pytest

from opencompass_fastvllm.errors import GateFailed
from opencompass_fastvllm.results.compare import comparisons_of
from opencompass_fastvllm.results.gates import require_at_least, require_no_loss
from opencompass_fastvllm.results.samples import DatasetResult
from tests.support.samples import right_on

GOOD = right_on(range(57))


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([], "m has no score"),
        ([GOOD, DatasetResult("other", [], None)], "no score on other"),
        ([replace(GOOD, planned_repeats=2)], "only a partial score"),
        ([GOOD, right_on(range(56), "other")], "scored 56 on other"),
    ],
)
def test_only_complete_scores_at_the_mark_pass(results, message):
    require_at_least(57, {"m": [GOOD]})  # 100 × 0.57 is a little less than 57
    with pytest.raises(GateFailed, match=message):
        require_at_least(57, {"good": [GOOD], "m": results})


def test_a_benchmark_is_gated_by_its_overall_score():
    before = [right_on(range(20), f"bbh-{number}", range(20)) for number in range(27)]
    after = [right_on([], "bbh-0", range(20)), *before[1:]]
    require_at_least(96, {"m": after})
    found = comparisons_of(list(zip(before, after, strict=True)))
    require_no_loss(5, found, [])
    with pytest.raises(GateFailed, match="On bbh, B is worse"):
        require_no_loss(1, found, [])
