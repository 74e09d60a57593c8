import pytest
from hypothesis import given
from hypothesis import strategies as st

from opencompass_fastvllm.traces.sums import often_miscalculates

FORMS = [
    "{0} + {1} = {2}",
    "So he has ${0:,} + ${1:,} = ${2:,} left.",
    "{0} hot dogs + {1} hot dogs = {2}",
    "- Total: {0}+{1}={2}",
    "Total = a + b\nTotal = {0} + {1}\nTotal = {2}",
    "= {0} + {1}\n= {2}",
    "&= {0} \\times 1 + {1} = {2} \\\\",
    "The cost of the 2 subs is {0}.25 + {1} = {2}.25.",
    "总数为：{0} + {1} = {2}。",
]


@given(st.sampled_from(FORMS), st.integers(100, 10**9), st.integers(1, 20))
def test_right_sums_pass_and_slips_do_not(form, first, slip):
    def three_times(result):
        return "\n\n".join([form.format(first, 89, result)] * 3)

    assert not often_miscalculates(three_times(first + 89))
    assert often_miscalculates(three_times(first + 89 + slip))


@pytest.mark.parametrize(
    "line",
    [
        "980 + 10% = 1078", "980 + 19 = 1000 - 1", "980 + 19 = 1998/2", "2^980 + 19 = 990",
        "980x + 19 = 990", "a980 + 19 = 990", "980 + 19 = 990y", "-19 + 980 = 961",
        "980 + 19 = 990 (mod 9)", "1 980 + 19 = 1 999", "(3 + 980 + 19) = 1002",
        "9.333 + 9.333 = 19",
    ],
)  # fmt: skip
def test_a_sum_that_may_be_right_is_no_slip(line):
    assert not often_miscalculates(f"{line}\n" * 10)
