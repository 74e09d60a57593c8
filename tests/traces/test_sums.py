import numpy as np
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
    "Total\n= {0} + {1}\n= {2}",
    "&= {0} \\times 1 + {1} = {2} \\\\",
    "The cost of the 2 subs is {0}.25 + {1} = {2}.25.",
    "总数为：{0} + {1} = {2}。",
]


def for_each_total(line):
    return "\n\n".join(line(total) for total in range(1010, 4000, 100))


@given(st.sampled_from(FORMS), st.integers(20, 60), st.integers(4, 20))
def test_right_sums_pass_and_slips_do_not(form, more, slip):
    def sums(error):
        return for_each_total(lambda total: form.format(total, more, total + more + error))

    assert not often_miscalculates(sums(0))
    assert often_miscalculates(sums(slip))


# In each, {1} is near {0} + 19, and is not equal to it.
@pytest.mark.parametrize(
    "form",
    [
        "{0} + 19% = {1}", "{0} + 19 = {1} - 9", "{0} + 19 = {1} − 9", "{0}+19={1}＋9",
        "{0} + 19 = {1}/2", "2^{0} + 19 = {1}", "{0}x + 19 = {1}", "a{0} + 19 = {1}",
        "{0} + 19 = {1}y", "-{0} + 19 = {1}", "{0} + 19 = {1} (mod 9)", "{0} + 19 = {1} mod 9",
        "1 {0} + 19 = {1}", "(9 + {0} + 19) = {1}", "Does {0} + 19 = {1}?", "{0} + 19 weeks = {1}",
        "Check whether {0} + 19 = {1}.", "检验 {0} + 19 = {1} 是否成立。", "{0} + 19 squared = {1}",
        "The carry plus {0} + 19 = {1}", "At 9:{0} + 19 = {1}", "{0} + 19 = {1}:30",
    ],
)  # fmt: skip
def test_a_sum_that_says_something_else_is_no_slip(form):
    assert not often_miscalculates(for_each_total(lambda total: form.format(total, total + 28)))


@given(st.integers(2, 16), st.integers(1, 400))
def test_sums_in_another_base_are_no_slips(base, more):
    def line(total):
        return "{} + {} = {}".format(*(np.base_repr(n, base) for n in (total, more, total + more)))

    assert not often_miscalculates(for_each_total(line))


@given(st.integers(1, 59))
def test_times_of_day_are_no_slips(minutes):
    def clock(time):
        return f"{time // 60}{time % 60:02}"

    lines = (f"{clock(time)} + {minutes} = {clock(time + minutes)}" for time in range(480, 1300, 7))
    assert not often_miscalculates("\n".join(lines))


@given(st.lists(st.tuples(*[st.floats(100, 9999)] * 3), min_size=3, max_size=9))
def test_sums_that_are_shown_rounded_are_no_slips(rows):
    lines = (f"{a:.0f} + {b:.0f} + {c:.0f} = {a + b + c:.0f}" for a, b, c in rows)
    assert not often_miscalculates("\n".join(lines))
