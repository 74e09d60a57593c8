"""Answers outside English mathematics. The labels are model-labelled."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opencompass_fastvllm.grading.grader import Answer, grade_answer
from tests.cli.test_score import scored

MISREAD = Path(__file__).parents[1] / "fixtures/misread/answers.jsonl"
ROWS = list(map(json.loads, MISREAD.read_bytes().splitlines()))
# The answers in one line are the same, and no two lines are.
UNITS = [
    ["5 cm", "5 centimeters", "5厘米", r"5\,\mathrm{cm}", "5cm", "５ｃｍ", "5 (cm)", "5㎝", "5 CM"],
    ["5 m", "5米", r"5 \text{ metres}", "5 meters long", "5（米）"],
    ["5 cm^2", "5 cm²", "5平方厘米", r"5\mathrm{~cm^{2}}", "5 square centimeters", "5 sq cm"],
    ["5 cm^3", r"5 \text{ cm}^3", "5立方厘米", r"5 \text{ cm^3}", "5 cm3"],
    ["5 m/s", r"5\ \mathrm{m\,s^{-1}}", "5米/秒", "5米每秒", "5 meters per second"],
    ["5 m/s^2", r"5 \frac{\text{m}}{\text{s}^2}", r"5\mathrm{m/s^2}", "5 m s^-2"],
    ["5 km/h", "5 kph", "5公里/小时", "5 kilometers an hour"],
    ["5 keV", "5keV", "5 kev"],
    ["5 MeV", r"5 \text{ MeV}"],
    ["5 meV"],
    ["5 kg", "5千克", "5公斤", "5 Kg"],
    ["5 g", "5克", "5 grams"],
    ["5 μm", r"5\,\mu\text{m}", "5微米"],
    ["5 kΩ", r"5\,\text{k}\Omega", "5千欧"],
    ["5 mol/L", "5 M", r"5 \mathrm{mol \cdot L^{-1}}"],
    ["5℃", r"5^\circ\text{C}", r"5^{\circ} C", "5 degrees Celsius", "5摄氏度"],
    ["5°F", "5 degrees Fahrenheit"],
    ["5 hours", "5 hrs", "5个小时", "5 h"],
    ["5 dollars", "5 USD", "5美元", "5 dollars per hour", r"\$5 \text{ profit}"],
    ["5元", "5 yuan"],
    ["5万元", "50000元"],
    ["5 boxes", "5 (box)", r"5 \text{ red boxes}", "5 boxes in total"],
    ["5 Maple Road", "5 maple road", "5 Maple Rd"],
    ["5 Birch Road"],
    ["5 furlongs"],
]
SPELLINGS = st.sampled_from([(line, text) for line, texts in enumerate(UNITS) for text in texts])


def is_right(answer, reference, form=r"\boxed{%s}"):
    grade = grade_answer(Answer(form % answer), reference, None)
    assert not grade.problem
    return grade.correct


@pytest.mark.parametrize("row", ROWS, ids=range(len(ROWS)))
def test_answers_that_were_misread(row):
    for choices in {None, "ABCD" if len(row["gold"]) == 1 and row["gold"].isalpha() else None}:
        assert grade_answer(Answer(row["output"]), row["gold"], choices).correct == row["correct"]


@pytest.mark.parametrize("correct", [True, False])
def test_answers_that_were_misread_in_one_file(correct):
    rows = [dict(prediction=r["output"], gold=r["gold"]) for r in ROWS if r["correct"] == correct]
    assert scored(rows)["score"] == 100 * correct


@pytest.mark.parametrize("texts", UNITS, ids=lambda texts: texts[0])
def test_the_spellings_of_a_unit_agree_and_may_be_left_out(texts):
    pairs = [(text, other) for text in texts for other in (*texts, texts[0][0])]
    pairs = [pair for pair in pairs if pair != ("50000元", "5")]
    assert [pair for pair in pairs if not (is_right(*pair) and is_right(*pair[::-1]))] == []


@given(SPELLINGS, SPELLINGS)
def test_values_are_equal_only_if_their_words_agree(one, other):
    assert is_right(one[1], other[1]) == (one[0] == other[0])


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        ("Answer: 7 MeV", "7 MeV", "7 keV"),
        ("So the energy is **7** MeV in this frame.", "7", "7 keV"),
        ("So the volume is 4 cm³.", "4 cm^3", "4 cm^2"),
        ("So the area is $4$ square meters.", "4 m^2", "4 m"),
        ("So he drives at 60 miles per hour.", "60 mph", "60 km/h"),
        ("The answer is 12 Birch Road.", "12 Birch Road", "12 Maple Road"),
        ("So she has 18 left.", "18 dollars", "19 dollars"),
        ("So there are 18 in the box.", "18 (pens)", "19 (pens)"),
        ("The answer is 5 as expected.", "5 cm", "6 cm"),
        ("Hence, the answer is $3$ two-digit primes.", "3", "2"),
        ("So the field is 5 T.", "5", r"5 \text{ mT}"),
        ("So it is -10 degrees.", r"-10\,\text{°F}", "10°F"),
        ("所以它的质量是9千克。", "9 kg", "9克"),
        ("答案：3个梨", "3个", "3个苹果"),
        ("故答案为：１８．", "18", "1"),
        ("【答案】－２．５", "-2.5", "2.5"),
        ("<answer>\nFirst, 3 + 4 = 7.\nSo she has 14.\n</answer>", "14", "7"),
        ("Answer: 4<|close|>response<|sep|><|close|>message<|sep|>", "4", "5"),
    ],
)
def test_prose_keeps_its_unit(text, right, wrong):
    assert is_right(text, right, "%s") and not is_right(text, wrong, "%s")


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ("3个苹果", "3只苹果", "3个梨"),
        ("3名学生", "3人", "3名老师"),
        ("3个玉米", "3 corn cobs", "3米"),
        (r"5 \text{ square units}", "5 cm^2", "6 cm^2"),
        ("3 puppies", "3 (puppy)", "3 (kittens)"),
        (r"5 \text{ rpm}", "5 revolutions per minute", "5 revolutions per hour"),
        (r"\$18 \text{ per hour}", "18 dollars", "18 cents"),
        ("5块", "5元", "5角"),
        ("3 + 4i", "(3+4j)", "3-4j"),
        ("1", "|AB| = 1", "|x| = 1"),
        ("3", "f(2) = 3", "f(2) = 4"),
        ("2ab", "2(ab)", "2"),
        ("2mn", "2nm", "2"),
        (r"\text{H}_2\text{SO}_4", "H₂SO₄", "H2SO3"),
        (r"\ce{Ca(OH)2}", "Ca(OH)_2", "CaOH2"),
        (r"\mathrm{Fe^{3+}}", "Fe³⁺", "Fe2+"),
        (r"\mathrm{N_2O}", "N2O", "NO_2"),
        (r"\text{CO}", "CO", "Co"),
        (r"\text{NO}", "No", "Yes"),
        (r"2H_2 + O_2 \rightarrow 2H_2O", "O2+2H2=2H2O", "H2+O2=H2O"),
        (r"\frac{3kT}{2}", r"\frac{3}{2} kT", r"\frac32"),
        (r"\frac{mV^2}{2}", r"0.5 mV^2", r"mV^2"),
        ("A1B2", "a1b2", "A2B1"),
        (r"\text{E. coli}", "E. coli", "E. faecalis"),
        (r"\frac{\sqrt{2}}{2}", "np.sqrt(2)/2.", "np.sqrt(3)/2"),
        (r"\frac{1}{3}", "1./3.", "1./4"),
        (r"2e^{-3t}", "2*np.exp(-3*t)", "2*np.exp(3*t)"),
        (r"\ln 2", "math.log(2)", "math.log10(2)"),
        (r"\arcsin\frac{10}{13}", "np.arcsin(10/13)", "np.arccos(10/13)"),
        (r"\sqrt{x}", "x**0.5", "x**(1/3)"),
        (r"\pi r^2", "math.pi * r**2", "math.pi * r**3"),
        ("0.001", "10**(-3)", "10**-2"),
        (r"4.5 \times 10^{33} \text{ erg/s}", "4.5e33", "4.5e32"),
        (r"2 \times 10^{-5}\,\mathrm{m}", "2e-5 m", "2e-5 cm"),
        (r"\frac34", "Rational(3, 4)", "Rational(4, 3)"),
        ("120", "factorial(5)", "factorial(4)"),
        ("|x|", "abs(x)", "x"),
        ("2n", r"a_{\text{max}} = 2 n", r"a_{\max } = 3 n"),
        ("(1, -2)", "（１，－２）", "（１，２）"),
        (r"x \ge 2", "ｘ≥２", "ｘ＞２"),
        ("2^3", "２³", "23"),
    ],
)
def test_other_notations(answer, right, wrong):
    assert is_right(answer, right) and not is_right(answer, wrong)


@pytest.mark.parametrize(
    ("text", "chosen"),
    [
        ("解得 $A=3$, 故 $A B$ 错误.\n故选: $\\mathrm{D}$ 。", "D"),
        ("由此可得。故选：Ｄ．【点评】易误选B。", "D"),
        ("A错误B错误故选D", "D"),
        ("故选项A错误，选项B错误，应选 D.", "D"),
        ("故选D，A、B、C均错误。", "D"),
        ("故选D, A错误", "D"),
        ("故选D，A项与材料无关。", "D"),
        ("A正确，B正确，C错误，D正确。本题选不正确的，故选C。", "C"),
        ("A项正确，不符合题意；C项错误，符合题意。", "C"),
        ("A正确，B正确。所以不正确的是C。", "C"),
        ("A项与材料无关，B项以偏概全，D项正确。", "D"),
        ("故D正确；\n所以C项材料未体现。", "D"),
        ("A．时间不符，排除；\nB．与材料一致，正确；\nC．过于绝对，排除。", "B"),
        ("综上，正确的选项是（B）。", "B"),
        ("【答案】B\n【解析】A项错误。", "B"),
        ("综上，故选C。", "C"),
        ("故选：D点评：本题考查概率。", "D"),
        ("答：D", "D"),
        ("经计算，选C。", "C"),
        ("故选A。等等，我算错了，应选B。", "B"),
        ("C。因为A不成立。", "C"),
        ("<answer>\nA. is too slow.\nSo the answer is B.\n</answer>", "B"),
        ("A项错误，B项错误。", None),
        ("故不选A。", None),
        ("不应选A。", None),
        ("若A正确，则矛盾。", None),
        ("A正确，B正确，C错误。", None),
        ("故选A或B。", None),
        ("A对B的压力增大。", None),
    ],
)
def test_a_choice_in_chinese(text, chosen):
    assert grade_answer(Answer(text), "A", "ABCD").answer == chosen
