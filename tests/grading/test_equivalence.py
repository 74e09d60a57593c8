"""When two answers are the same, and rows that cannot be graded. The labels are model-labelled."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from opencompass_fastvllm.grading import worker
from opencompass_fastvllm.grading.grader import Answer, grade_answer


def boxed(answer, reference):
    return grade_answer(Answer(rf"\boxed{{{answer}}}"), reference, None)


@pytest.mark.parametrize(
    ("answer", "reference"),
    [
        ("xy", "yx"),
        ("2ab", "2ba"),
        (r"\text{East.}", "east"),
        (r"\text{(C)}", "C"),
        ("C", r"\text{(C)}"),
        (r"\textbf{(C) } 42", "42"),
        (r"\text{(C) 42}", "C"),
        (r"5.4 \text{ cents}", "5.4"),
        ("15", r"15\mbox{ cm}^2"),
        (r"12 \, \text{m/s}", "12"),
        (r"5 \text{ cm}", "5 centimeters"),
        (r"12.5\%", "12.5"),
        (r"25\%", r"\frac14"),
        ("30", r"30^{\circ}"),
        (r"\frac{\pi^{2}}{6}", "π²/6"),
        ("1.5e-3", "0.0015"),
        (r"3 \times 10^{8}", "300,000,000"),
        (r"120^\circ", r"\frac{2\pi}{3}"),
        ("12", r"12^{\mathrm{th}}\text{ grade}"),
        ("18.00", "18"),
        ("0.333333", r"\frac13"),
        (r"\frac{47}{6}", "7.83"),
        (r"\sqrt{2} \approx 1.41", r"\sqrt2"),
        ("3:4", r"\frac34"),
        (r"1\frac{1}{2}", "1.5"),
        ("x = 5", "5"),
        ("5", "x=5"),
        ("y = 2x + 3", "2x - y + 3 = 0"),
        ("2x - y + 3 = 0", "y = 2x + 3"),
        ("f(x) = 2x", "y = 2x"),
        ("x = 1, y = 2", "(1, 2)"),
        ("(x, y) = (1, 2)", "(1,2)"),
        ("(3, 4), (1, 2)", "$(1,2)$, $(3,4)$"),
        (r"\{2, 1\}", "1, 2"),
        (r"\pm 3", "3, -3"),
        (r"x < 1 \text{ or } x > 4", r"(-\infty, 1) \cup (4, \infty)"),
        (r"x \in [-2, 7]", "[-2,7]"),
        (r"[2, \infty)", r"x \geq 2"),
        (r"\left( 3, \frac{\pi}{2} \right)", r"(3, \pi/2)"),
        (r"\langle 1, 2 \rangle", r"\begin{pmatrix} 1 \\ 2 \end{pmatrix}"),
        (
            r"\begin{bmatrix} 1 & 0.5 \\ 0 & 1 \end{bmatrix}",
            r"\begin{pmatrix} 1 & 1/2 \\ 0 & 1 \end{pmatrix}",
        ),
        ("-5i + 6", "6 - 5i"),
        ("52_{8}", "52_8"),
        (r"\frac{\cos x}{\sin x}", r"\cot x"),
        (r"\text{4:30 PM}", r"4:30 \text{ p.m.}"),
        (r"\dbinom{5}{2}", "10"),
        (r"\text{July 20th, 1969}", "1969-07-20"),
        (r"\text{March } 15", "15 Mar"),
        ("7/4/1776", "07/04/1776"),
        (r"10 - 20 \text{ years}", "10-20"),
    ],
)
def test_the_same_answer(answer, reference):
    assert boxed(answer, reference).correct


@pytest.mark.parametrize(
    ("answer", "reference"),
    [
        (r"\text{listen}", "silent"),
        ("no", "on"),
        ("BA", "AB"),
        ("ACBD", "ABCD"),
        ("3t", "3"),
        ("2ab", "2"),
        ("n + 2 m", "n + 2"),
        ("2mn", "2"),
        (r"2 \text{ or } 3", "2"),
        (r"5 \text{ cm}", r"5 \text{ m}"),
        (r"4:30 \text{ am}", r"4:30 \text{ pm}"),
        (r"5 \text{ km north}", r"5 \text{ km south}"),
        ("4:30", "2:15"),
        (r"2 \times 10^{-9}", "0.000000003"),
        ("0.33", r"\frac13"),
        ("1000001", "1000000.0"),
        ("(2, 1)", "(1, 2)"),
        ("[1, 2)", "(1, 2)"),
        ("x > 2", r"x \ge 2"),
        ("y > 2", "x > 2"),
        ("x = 2, y = 1", "x = 1, y = 2"),
        ("y = 1", "x = 1"),
        ("1", "2x + y = 1"),
        ("x^2 + y^2 = 1", "x^2 - y^2 = 1"),
        ("y - x = 1", "y = 1"),
        ("1, 2", "1, 2, 3"),
        (r"\pm 3", "3"),
        (r"3 \text{ red}, 5 \text{ blue}", r"5 \text{ red}, 3 \text{ blue}"),
        (r"\text{(A), (B)}", "A"),
        (r"\text{not } 5", "5"),
        ("1969-06-21", "1969-07-20"),
        ("1942", "1969-07-20"),
        (r"15 \text{ April}", "15 March"),
        ("555-1234", "556-1235"),
        ("2/4/2020", "1/2/2020"),
        ("3-1", "2-0"),
        ("3.1", "3-1"),
        ("1/2", "1-2"),
    ],
)
def test_another_answer(answer, reference):
    grade = boxed(answer, reference)
    assert (grade.correct, grade.problem) == (False, "")


@pytest.mark.parametrize("answer", ["9^{9^{9^9}}", "(10^{9})!"])
def test_a_slow_row_costs_only_itself_on_any_thread(answer, monkeypatch):
    with monkeypatch.context() as patch, ThreadPoolExecutor(1) as pool:
        patch.setattr(worker, "PATIENCE_SECONDS", 0.5)
        grade = pool.submit(boxed, answer, "4").result()
    assert not grade.correct and "too slow" in grade.problem
    assert boxed("2^2", "4").correct


@pytest.mark.parametrize("choices", [None, "ABCD"])
def test_boxes_that_nest_deeply_are_a_problem(choices):
    grade = grade_answer(Answer(r"\boxed{" * 5000 + "A" + "}" * 5000), "A", choices)
    assert not grade.correct and "nested" in grade.problem
    assert grade_answer(Answer(r"\boxed{\boxed{A}}"), "A", choices).correct


@pytest.mark.parametrize("piece", ["\n", r"\boxed{", "Answer: ", "9", "[asy]"])
def test_a_megabyte_of_one_piece_is_graded(piece):
    """With any quadratic step this would not end."""
    answer = Answer(f"The answer is{piece * (1_000_000 // len(piece))}x.")
    assert not grade_answer(answer, "7", None).correct
    assert not grade_answer(answer, "B", "ABCD").correct
