import pytest

from opencompass_fastvllm.grading.grader import Answer, grade_answer


@pytest.mark.parametrize(
    ("output", "gold", "is_right"),
    [
        (" Tokyo\n", "Tokyo", True),
        ("new york.", "New York", True),
        ("东京。", "东京", True),
        ("Apollo 11", "Apollo 11", True),
        ("yes", ["no", "Yes"], True),
        ("Kyoto", "Tokyo", False),
        ("not Tokyo", "Tokyo", False),
        ("CO", "Co", False),
    ],
)
def test_an_output_that_is_just_the_reference_is_right(output, gold, is_right):
    assert grade_answer(Answer(output), gold, None).correct == is_right
    assert not grade_answer(Answer(output), gold, None, strict=True).correct
