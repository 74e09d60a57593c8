"""Lists of accepted answers, several right letters, and options. The labels are model-labelled."""

import json
from pathlib import Path

import pytest
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st

from opencompass_fastvllm import FinalAnswerEvaluator
from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.grading.grader import Answer, grade_answer
from opencompass_fastvllm.grading.options import listed_options
from opencompass_fastvllm.results.load_files import load_files
from opencompass_fastvllm.results.votes import majority_share
from tests.support.commands import fastvllm

ASKED = "How long is it?\nA. 3\nB. 2\\sqrt{5}\nC. 12\nD. 7\nThink step by step."
# Each row has a prompt, its letters, a gold, a right output and a wrong one.
MIXED = [
    (ASKED, "ABCD", ["C"], "So I pick option C.", "ANSWER: A, C"),
    (f"Pick two. {ASKED}", "ABCD", ["AC"], "ANSWER: CA", "ANSWER: A"),
    ("Which city?", "", ["New York", "NYC"], r"\boxed{\text{NYC}}", r"\boxed{\text{York}}"),
    ("Which product?", "", ["AB"], r"\boxed{AB}", r"\boxed{BA}"),
    ("How much?", "", ["0.5"], r"\boxed{\frac12}", "ANSWER: A"),
    (f"Say. {ASKED}", "", ["12"], "ANSWER: C", "ANSWER: D"),
]


@pytest.mark.parametrize(
    ("text", "chosen"),
    [
        ("ANSWER: AC", "AC"),
        ("ANSWER: CA", "AC"),
        ("ANSWER: (A), (C)", "AC"),
        ("Answer: A, C and D.", "ACD"),
        ("Answer: A C", "AC"),
        ("Answer: A, C, E", "ACE"),
        (r"\boxed{\text{A, C}}", "AC"),
        (r"\boxed{A} and \boxed{C}", "AC"),
        ("答案：A、C", "AC"),
        ("The correct options are A and C.", "AC"),
        ("A is correct. B is wrong. C is also correct.", "AC"),
        ("Answer: A", "A"),
        ("Answer: A, C is too small.", "A"),
        ("Answer: (D) A and C", "D"),
        ("Answer: D (A and C)", "D"),
        ("故选: $\\mathrm{A C}$ 。", "AC"),
        ("故A正确；B错误；C项也正确。", "AC"),
        ("Answer: A or C", None),
        ("Answer: A, C or D", None),
        ("Answer: A and C are wrong.", None),
    ],
)
def test_several_letters_are_right_as_a_set(text, chosen):
    grade = grade_answer(Answer(text), "AC", "ABCD")
    assert (grade.answer, grade.correct) == (chosen, chosen == "AC")


LETTER_SETS = st.lists(st.sampled_from("ABCDE"), min_size=1, unique=True)
JOINERS = st.sampled_from(["", ",", ", ", " ", "、", "，", " and "])


@given(LETTER_SETS, JOINERS, LETTER_SETS, JOINERS, st.sampled_from([r"\boxed{%s}", "Answer: %s"]))
def test_only_the_same_set_of_letters_is_right(chosen, between, wanted, between_wanted, form):
    grade = grade_answer(Answer(form % between.join(chosen)), between_wanted.join(wanted), "ABCDE")
    is_an_order = len(wanted) == 5 and wanted != sorted(wanted)
    assert grade.correct == (chosen == wanted if is_an_order else set(chosen) == set(wanted))


@pytest.mark.parametrize(
    "question",
    [
        "Which?\nA) 3\nB) x + 1\nC) 12\n\nEnd with a letter.",
        "Which? a ) 3 , b ) x + 1 , c ) 12",
        "Which? (A) 3 (B) x + 1 (C) 12",
        "哪个？Ａ．3　Ｂ．x + 1　Ｃ．12",
        "已知A、B两点，则（ ）\nA、3\nB、x + 1\nC、12",
        r"Which? $\textbf{(A)}\ 3 \qquad \textbf{(B) } x + 1 \qquad \textbf{(C)}\ 12$",
        "First:\nA. 9\nB. 8\nC. 7\nAnswer: A\n\nSecond:\nA. 3\nB. x + 1\nC. 12\nAnswer:",
    ],
)
def test_the_forms_of_a_list_of_options(question):
    assert listed_options(question) == {"A": "3", "B": "x + 1", "C": "12"}


@pytest.mark.parametrize("question", ["P(A) = 1 and P(B) = 2.", "点A、B、C共线", "It is A. Why?"])
def test_what_is_no_list_of_options(question):
    assert listed_options(question) == {}


@pytest.mark.parametrize(
    ("text", "reference", "question", "correct"),
    [
        (r"\boxed{B}", r"\sqrt{20}", ASKED, True),
        (r"\boxed{2\sqrt5}", r"\sqrt{20}", ASKED, True),
        ("It is 3 times 4, so the answer is (C).", "12", ASKED, True),
        (r"Option A is tempting. \boxed{12}", "12", ASKED, True),
        (r"Answer: C. No: \boxed{7}", "12", ASKED, False),
        (r"\boxed{A}", "12", ASKED, False),
        (r"\boxed{A, C}", "12", ASKED, False),
        (r"\boxed{C}", "12", "How long is it?", False),
        ("Answer: (B) 5", "5", "(A) Draw it. (B) Find x.", True),
        (r"\boxed{\text{A and C}}", "AC", "", True),
        ("Answer: B", "(B) 12", "", True),
        (r"\boxed{12}", "B、12", "", True),
        (r"\boxed{C}", "B. 12", "", False),
        (r"\boxed{13}", "B. 12", "", False),
        (r"\boxed{E}", "E. coli", "", False),
        (r"\boxed{B - A}", "B", "", False),
    ],
)
def test_an_option_is_named_by_its_letter_or_its_value(text, reference, question, correct):
    assert grade_answer(Answer(text), reference, None, question=question).correct == correct


@pytest.mark.parametrize("reference", ["E", "3", "13", []])
def test_a_reference_that_names_no_choice_for_certain_is_refused(reference):
    with pytest.raises(ConfigError, match="reference"):
        grade_answer(Answer("Answer: A"), reference, "ABCD", question=ASKED)


@pytest.mark.parametrize("with_column", [True, False])
def test_the_evaluator_grades_each_row_as_what_it_is(with_column):
    prompts, letters, golds, right, wrong = map(list, zip(*MIXED, strict=True))
    rows = {"idx": range(len(MIXED)), "subdivision": ["mixed"] * len(MIXED)}
    dataset = Dataset.from_dict(rows | ({"choice_letters": letters} if with_column else {}))
    results = FinalAnswerEvaluator(choices="ABCD" if with_column else None).evaluate(
        *(1, 1, dataset),
        predictions=list(map(list, zip(right, wrong, strict=True))),
        references=golds,
        test_set=dataset,
        origin_prompt=[[{"role": "HUMAN", "prompt": prompt}] for prompt in prompts],
    )
    assert [row["correct"] for row in results["details"]] == [[True, False]] * len(MIXED)
    assert results["details"][2]["answer"][0] == "New York | NYC"


def test_score_and_compare_grade_each_row_as_what_it_is():
    for name, picks in (("right", [0, 0, 1]), ("wrong", [0, 1, 1])):
        rows = [
            {"prompt": prompt, "gold": gold, "prediction": [outputs[pick] for pick in picks]}
            for prompt, _, gold, *outputs in MIXED
        ]
        Path(f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    [score] = json.loads(fastvllm("score", "right.jsonl", "--json").stdout)["scores"]
    assert (round(score["score"]), score["questions"]) == (67, len(MIXED))
    [result] = load_files([Path("right.jsonl")])
    questions = [result.samples[first :: len(MIXED)] for first in range(len(MIXED))]
    assert majority_share(questions, result.origin) == 1
    assert [own[0].gold for own in questions[1:3]] == ["AC", '["New York", "NYC"]']
    compared = fastvllm("compare", "wrong.jsonl", "right.jsonl", "--json")
    assert json.loads(compared.stdout)["comparisons"][0]["questions"] == len(MIXED)
