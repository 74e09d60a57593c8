from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opencompass_fastvllm.results.questions import number_rows


def shape(digests, repeats=None, golds=None):
    """Count the questions, and each one's repeats."""
    numbered = number_rows(digests, golds or digests, repeats)
    assert len(set(numbered)) == len(digests)
    counts = Counter(question for question, _ in numbered)
    return len(counts), set(counts.values())


@given(st.text("abcd", min_size=1, max_size=8), st.integers(1, 4))
def test_each_place_in_a_repeat_is_one_question_and_keeps_its_name_as_repeats_grow(rows, repeats):
    once = [question for question, _ in number_rows(rows, rows, 1)]
    assert len(set(once)) == len(rows)
    expected = [(question, repeat) for repeat in range(repeats) for question in once]
    assert number_rows(rows * repeats, rows * repeats, repeats) == expected


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("aaaaaabcde", (10, {1})),
        ("abcabc", (3, {2})),
        ("aabbcc", (3, {2})),
        ("aabaab", (3, {2})),
        ("aaabbbcc", (3, {2, 3})),
    ],
)
def test_without_a_record_the_repeats_are_what_all_questions_share(rows, expected):
    assert shape(rows) == expected


def test_repeats_with_other_few_shot_examples_are_still_repeats():
    assert shape("abcdef", repeats=2, golds="123123") == (3, {2})


def test_a_range_that_cuts_into_the_first_repeat_leaves_one():
    assert shape("abcd", repeats=2, golds="1234") == (4, {1})
