"""Answers that have no box. The labels are model-labelled."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opencompass_fastvllm.grading.grader import Answer, grade_answer


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        ("Therefore, Ann has 18 stickers left after 3 days.", "18", "3"),
        ("So, in 5 weeks he saves $96.", "96", "5"),
        ("After 3 days, 18 stickers remain.", "18", "3"),
        ("200 / 50 = 4\nIt will take 4 hours to fill 200 gallons.", "4", "200"),
        ("Thus it takes 4 hours to fill 200 gallons.", "4", "200"),
        ("Therefore, she needs 12 eggs to bake 3 cakes.", "12", "3"),
        ("The 3 boxes cost $45 in total.", "45", "3"),
        ("So the total cost of 3 shirts and 2 hats is $70.", "70", "2"),
        ("Therefore, 25 students passed, out of 40.", "25", "40"),
        ("So he has 3 apples and 4 pears, for a total of 7 fruits.", "7", "4"),
        ("He pays $5 for tea and $7 for cake, so he spends $12.", "12", "7"),
        ("Therefore, the profit is $1,250.50.\n\nLet me know if you need more!", "1250.5", "1"),
        ("So the trip takes **150 minutes** (2.5 hours).", "150", "2.5"),
        ("So the trip takes 150 minutes, or 2.5 hours.", "150", "60"),
        ("Therefore x = 7.\n\nCheck: 2(7) + 1 = 15.", "7", "15"),
        ("Therefore, she is 12 years old. This is 3 more than Tom.", "12", "3"),
        ("Therefore, the change is -4 degrees.", "-4", "4"),
        ("So 60% of the 50 students walk.", "60", "50"),
        ("Therefore, the firm earns $2.5 million.", "2500000", "25"),
        ("So there are three ways.", "3", "1"),
        ("Answer: First, 3 * 4 = 12 eggs.\nThen 12 + 6 = 18.\nSo she has 18 eggs.", "18", "12"),
        ("The answer is 18.\n\nExplanation: 9 * 2 = 18, so each of 2 gets 9.", "18", "9"),
        ("The answer is 5, not 6.", "5", "6"),
        ("3 * 6 = 18\n#### 18", "18", "6"),
        ("<answer>42</answer>", "42", "4"),
        ("The final answer is $\\frac{3}{4}$. I hope it is correct.", "0.75", "3"),
        ("**Final Answer:**\n\\[\n2\\sqrt{3}\n\\]", r"\sqrt{12}", "2"),
        ("### Final Answer\nThe area is \\( 9\\pi \\) square units.", r"9\pi", "9"),
        ("Thus, the remainder when $2^{10}$ is divided by $7$ is $2$.", "2", "7"),
        (r"So the minimum is \(4\), which occurs when \(x = 2\).", "4", "2"),
        (r"Thus, the maximum value is $8$ at $x = 3$.", "8", "3"),
        (r"Therefore, the value of \(x + y\) is \(10\).", "10", "x+y"),
        (r"Therefore, \(n = 12\) is the smallest integer greater than 5.", "12", "5"),
        (r"The solutions are $x = 1$ and $x = -3$.", "-3, 1", "1"),
        ("The roots are 1, 2, and 5.", "1,2,5", "5"),
        ("The roots are:\n- $x = 1$\n- $x = 4$", "1, 4", "4"),
        ("Therefore, the point is (3, -2).", "(3,-2)", "(-2,3)"),
        ("So the polynomial is x^2 + 2x + 1.", "(x+1)^2", "1"),
        ("So the length is 2√5 cm.", r"2\sqrt{5}", "2"),
        ("So the length is 3*sqrt(2)/2.", r"\frac{3\sqrt2}{2}", "2"),
        ("The probability is 1/3 ≈ 0.33.", r"\frac13", "1"),
        ("The probability is 1/3, or about 0.33.", r"\frac13", "1"),
        ("The probability is 1/4 or 25%.", r"\frac14", "1"),
        ("The probability is 5/12 (approximately 0.417).", r"\frac{5}{12}", "5"),
        ("The mean is 47/6, which is approximately 7.83.", r"\frac{47}{6}", "6"),
        ("So he runs 100m.", "100", "10"),
        ("The answer is 2ab.", "2ba", "2"),
        ("The answer is (B).", "B", "C"),
        ("So the angle is 45°.", r"45^\circ", "4"),
        ("So she needs 2 1/2 cups.", r"\frac52", "2"),
        ("Hence the domain is (-∞, 2) \N{UNION} (2, ∞).", r"(-\infty,2)\cup(2,\infty)", "2"),
        ("The answer is Evelyn.", r"\text{Evelyn}", "Carla"),
        ("Therefore, the graph is an ellipse.", r"\text{ellipse}", "circle"),
        ("Answer: Yes, because 7 is prime.", "Yes", "7"),
        ("所以，小明3天一共看了45页。", "45", "3"),
        ("答案是：12", "12", "1"),
        ("因此，面积为 $\\frac{1}{2}$。", "0.5", "2"),
    ],
)
def test_the_value_that_a_conclusion_asserts(text, right, wrong):
    assert grade_answer(Answer(text), right, None).correct
    assert not grade_answer(Answer(text), wrong, None).correct


@pytest.mark.parametrize(
    "text",
    [
        "The answer is 1 or 2.",
        "So it is either $1$ or $2$.",
        "So he has 1 apple or 2 apples.",
        "So he has 2 apples or 3 apples.",
        "It lies between 1 and 2.",
        "The answer is not 2.",
        "So x > 2.",
        "So it is more than 2.",
        "We have 1 + 1 = 2. The total cannot be determined.",
        r"\boxed{2 \text{ or more}}",
    ],
)
def test_a_hedge_is_wrong(text):
    assert not grade_answer(Answer(text), "2", None).correct


@pytest.mark.parametrize(
    "text",
    [
        "So the energy is 4.2 eV, which corresponds to option C.",
        "The answer is 4.2 eV (option C).",
        "Therefore, the ratio is 2.5 (C).",
        "This matches choice (C).",
        "I would choose C.",
        "Given this, C seems to be the most plausible.",
        "Therefore, the most likely diagnosis is C) pneumonia.",
        "So the compound is (C) benzene, which is not a ketone.",
        "Thus the statement that is not true is:\n\nC. Water is dry.",
        "Option A is incorrect.\nOption C is correct.\nOption D is not.",
        "Therefore, C is the correct answer.",
        "C. Benzene\n\nIt has 6 carbons, and is flat.",
        "It has 6 carbons.\n\n**C. Benzene**",
        "So the product is:\n**C) ester**\n\nOption A fails, because it is not acidic.",
        "Given the options:\nA. 1\nB. 2\nC. 3\nD. 4\n\nThe closest is C. 3",
        "所以选项C正确。",
    ],
)
def test_a_choice_in_a_conclusion(text):
    grade = grade_answer(Answer(text), "C", "ABCD")
    assert grade.correct and grade.unboxed
    assert grade_answer(Answer(text, finished=False), "C", "ABCD").answer is None
    assert grade_answer(Answer(text), "C", "ABCD", strict=True).answer is None


@pytest.mark.parametrize(
    "text",
    [
        "So it is option A or option B.",
        "Therefore, both (A) and (B) are correct.",
        "Option A is correct. Option B is correct.",
        "The options are:\nA. 1\nB. 2\nC. 3\nD. 4",
        "So we can rule out option B.",
        "Therefore, option B is incorrect.",
        "Therefore, it is vitamin C.",
        "So the charge is 3 C.",
        r"\boxed{B} or \boxed{A}",
        "ANSWER: A\nOn reflection, ANSWER: A or B",
    ],
)
def test_a_mention_is_no_choice(text):
    assert grade_answer(Answer(text), "A", "ABCD").answer is None


@pytest.mark.parametrize(
    ("text", "unboxed", "when_cut", "when_strict"),
    [
        (r"\boxed{5}", False, True, True),
        ("Answer: 5", False, True, False),
        ("So there are 5 cats.", True, False, False),
    ],
)
def test_what_counts_when_cut_or_strict(text, unboxed, when_cut, when_strict):
    assert grade_answer(Answer(text), 5, None)[2:4] == (True, unboxed)
    assert grade_answer(Answer(text, finished=False), 5, None).correct == when_cut
    assert grade_answer(Answer(text), 5, None, strict=True).correct == when_strict


PIECES = [*"{}$()-=,. \n1x√C", "25", "or", "is", "So", "**", "Answer:", r"\boxed{", r"\frac"]


@given(st.lists(st.sampled_from(PIECES), max_size=20).map("".join))
def test_what_is_extracted_never_depends_on_the_reference(text):
    one, other = (grade_answer(Answer(text), reference, None) for reference in ("1", "25"))
    assert one.answer == other.answer
    assert not (one.correct and other.correct) and not one.problem


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        ("Therefore, Tom has 12 apples, which is 4 more than Jane.", "12", "4"),
        ("So Tom is 12, which is 3 years older than Jane.", "12", "3"),
        ("So Tom has 4 more apples than Jane.", "4", "12"),
        ("If the answer is 7, then 7 + 3 = 10, which is too many. Therefore x = 9.", "9", "7"),
        ("Suppose the answer is 7. That fails. Therefore x = 9.", "9", "7"),
        ("The answer is 12.\nWait, I made a mistake. So she has 15 apples.", "15", "12"),
        ("The answer is 15. Sorry, I made a mistake earlier.", "15", "12"),
        ("Since x = -1 is extraneous, the solution is x = 5.", "5", "-1"),
        ("So x = 5. The other root is extraneous.", "5", "-1"),
        ("Therefore, for k = 3 the system has no solution.", "3", "0"),
        ("So it costs $18. If you meant something else, please clarify.", "18", "1"),
        ("Thus the probability is 3 out of 8.", r"\frac38", "3"),
        ("The answer is 3 out of 8.", r"\frac38", "3"),
        ("So 25 out of 40 students passed.", "25", "40"),
        ("So the ratio is 3 to 4.", "3:4", "3"),
        ("So the trip takes 2 hours 30 minutes.", "150", "2"),
        ("So the trip takes 2 hours and 30 minutes.", "2.5", "30"),
        ("So he is 5 feet 6 inches tall.", "66", "5"),
        ("So the trip takes 150 minutes, or 2 hours and 30 minutes.", "150", "30"),
        ("She buys 3 dozen eggs.", "36", "12"),
        ("She buys 3 dozen eggs.", "3", "12"),
        ("The answer is 5 thousand dollars.", "5000", "1000"),
        (r"\boxed{5 \text{ million}}", "5000000", "5 billion"),
        (r"\boxed{5 \text{ million}}", "5", "5000"),
        ("There are two hundred students.", "200", "2"),
        ("There are twenty-four students.", "24", "20"),
        ("The answer is one hundred and five.", "105", "5"),
        ("So she ate three quarters of the pie.", "0.75", "3"),
        ("The answer is 2 times the square root of 3.", r"2\sqrt3", "2"),
        ("The answer is 5 squared.", "25", "5"),
        ("The answer is negative 4.", "-4", "4"),
        ("The answer is minus 4.", "-4", "4"),
        ("So 10 minus 4 is 6.", "6", "-4"),
    ],
)
def test_a_value_is_read_whole_and_in_its_context(text, right, wrong):
    assert grade_answer(Answer(text), right, None).correct
    assert not grade_answer(Answer(text), wrong, None).correct


@pytest.mark.parametrize(
    "text",
    [
        "x = 5 does not satisfy the equation, so there is no solution.",
        "We get x = 5. But this is extraneous.",
        "We get x = 5. Therefore, the equation has no solutions.",
        "First, 2 + 3 = 5. The tax rate is not given. Could you provide it?",
        "Suppose the answer is 5.",
        "The answer is 5 (or possibly 6).",
        "It could be 6. It could also be 5.",
        "The answer is 5. It could also be 6.",
        "So it takes 5 to 6 days.",
    ],
)
def test_a_value_that_is_denied_or_hedged_is_wrong(text):
    assert not grade_answer(Answer(text), "5", None).correct


@pytest.mark.parametrize(
    ("text", "chosen"),
    [
        ("Answer: A and B are both wrong, so C.", "C"),
        ("Answer: A is incorrect because mass is conserved. C is correct.", "C"),
        ("Answer: A 45-year-old man with these symptoms has gout, option C.", "C"),
        ("Answer: A 45 J", "A"),
        ("Answer: A\n\nWait, I misread. The correct answer is C.", "C"),
        ("Answer: A\n\nWait, let me check option C. It is too slow.", "A"),
        ("The answer is A. Actually, on reflection, B is correct.", "B"),
        ("If the answer is A, the mass is negative. So C is the correct option.", "C"),
        ("The answer is \\boxed{D}.\n\nA common wrong answer: B.", "D"),
        ("The incorrect option is B.", "B"),
        ("A. Incorrect.\nB. Incorrect.\nC. Correct.\nD. Incorrect.", "C"),
        ("A. Correct.\nB. Incorrect.\nC. Correct.", None),
        ("The answer is B, or maybe C.", None),
        ("The answer is B (or possibly C).", None),
    ],
)
def test_a_letter_is_read_in_its_context(text, chosen):
    assert grade_answer(Answer(text), "A", "ABCD").answer == chosen


@pytest.mark.parametrize(("answer", "choices"), [("18", None), ("C", "ABCD")])
def test_a_cut_output_needs_a_box_or_a_label(answer, choices):
    assert (
        grade_answer(Answer(f"So the answer is {answer}. But", False), answer, choices).answer
        is None
    )
    assert grade_answer(Answer(f"Answer: {answer}\nBut", False), answer, choices).correct
