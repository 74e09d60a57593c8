import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opencompass_fastvllm.grading.grader import Answer, Grade, grade_answer

KINDS = (Path(__file__).parents[1] / "fixtures/answers.jsonl").read_bytes().splitlines()


def letter(text):
    return grade_answer(Answer(text), "C", "ABCD").answer


@pytest.mark.parametrize("row", list(map(json.loads, KINDS)), ids=lambda row: row["kind"])
def test_each_kind_of_answer_gets_its_label(row):
    choices = "ABCD" if row["answer_type"] == "choice" else None
    grade = grade_answer(Answer(row["text"]), row["gold"], choices)
    assert (grade.correct, grade.problem) == (row["correct"], "")


@pytest.mark.parametrize(
    "text",
    [
        "ANSWER: C",
        r"\boxed{C}",
        "**ANSWER:** C",
        "**ANSWER: C**",
        "**Answer**: C",
        "ANSWER: $C$",
        "ANSWER: $C",
        "answer: c",
        "ANSWER: (C)",
        "ANSWER: C.",
        "ANSWER: C) 10^-4 eV",
        "ANSWER:\n\nC",
        "### Final Answer:\n**C. Benzene**",
        r"ANSWER: $\boxed{C}$",
        r"\[ \boxed{\text{C}} \]",
        r"\boxed{\textbf{(C)}\ 42}",
        r"\boxed{\text{ANSWER: } C}",
        r"$\text{ANSWER: C}$",
        "The correct answer is **option C**, because B is too slow.",
        "The correct option is C.",
        "Answer: Based on the spectrum, the answer is C.",
        "Answer: A molecule like this is chiral.\n\nANSWER: C",
        "ANSWER: A\n\nOn reflection that is wrong.\n\nANSWER: C",
        "ANSWER: C\n\nIf the field were reversed, the answer would be B.",
        r"The energy is \boxed{4.2}, so: ANSWER: C",
        "答案：C。",
        "答案是 C 选项",
        "**Final Answer**\n\n**C) foo**",
        "### Answer\nC",
        "'ANSWER: C'",
        "The answer is **C** with 3 signals",
        "C",
        "**C) Benzene**",
    ],
)
def test_the_forms_of_a_choice(text):
    assert letter(text) == "C"


@pytest.mark.parametrize(
    "text",
    [
        "Answer: Based on the above, none of them.",
        "Answer: A molecule with two rings.",
        "Answer: B-cells",
        "ANSWER: $LETTER",
        "ANSWER: A or B",
        "ANSWER: E",
        "The answer is not A.",
        r"\boxed{C_2H_4}",
        r"\boxed{A \cdot B}",
        "A) is too slow.\nB) is too fast.",
        "",
    ],
)
def test_what_is_no_choice(text):
    assert letter(text) is None


@pytest.mark.parametrize(
    ("text", "reference", "correct"),
    [
        (r"\boxed{73}", "073", True),
        (r"\boxed{\dfrac{1}{2}}", r"so it is $\boxed{\frac12}$.", True),
        (r"\boxed{\$1,\!000}", "He earns 999 + 1.\n#### 1,000", True),
        (r"\boxed{18 \text{ dollars}}", 18, True),
        (r"\boxed{11} at first, and in the end \boxed{4}", "4", True),
        (r"\boxed{11} at first, and in the end \boxed{4}", "11", False),
        (r"\(\boxed{-2}\) and \(\boxed{1}\)", "1,-2", True),
        (r"\boxed{1} or \boxed{2}", "2", False),
        (r"\boxed{\{1, 2\}} and put it in \boxed{}", r"\{1,2\}", True),
        (r"\boxed{\text{Evelyn}}", r"\text{Evelyn}", True),
        ("**Answer:** It takes 30 minutes.", "30", True),
        ("The answer is 18. This uses 3 steps.", "18", True),
        ("\\[\\boxed{3}\\]\nand\n\\[\\boxed{5}\\]", "3,5", True),
        ("\\[\\boxed{3}\\]\n\\[\\boxed{5}\\]", "5", True),
        (r"\boxed{31}", "30", False),
    ],
)
def test_maths(text, reference, correct):
    result = grade_answer(Answer(text), reference, None)
    assert result.correct == correct and result.answer is not None


@pytest.mark.parametrize("text", ["It is hard to say, 30 maybe.", r"\boxed{30", "Answer: unknown"])
def test_what_is_no_maths_answer(text):
    assert grade_answer(Answer(text), "30", None) == Grade(None, "30", False)


@given(st.lists(st.sampled_from([r"\boxed{", "}", "{", "\\", "Answer:", " ", "C", "\n", "*", "("])))
def test_any_jumble_gives_one_of_the_letters_or_none(pieces):
    assert letter("".join(pieces)) in ("C", None)


def test_every_real_maths_trace_gives_an_answer(public_data):
    texts = [
        json.loads(line)["text"]
        for name in ("qwq_math", "r1_32b_math", "r1_32b_gsm8k")
        for line in (public_data / f"traces/{name}.jsonl").read_bytes().splitlines()
    ]
    assert all(
        grade_answer(Answer(text.rpartition("</think>")[2]), 1, None).answer for text in texts
    )


def test_each_math_500_solution_yields_its_answer(public_data):
    lines = (public_data / "data/math/test_prm800k_500.jsonl").read_bytes().splitlines()
    rows = list(map(json.loads, lines))
    grades = [grade_answer(Answer(row["solution"]), row["answer"], None) for row in rows]
    assert [grade for grade in grades if not grade.correct] == []
