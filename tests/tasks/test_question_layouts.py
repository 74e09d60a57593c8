"""Files that were once misread, and made-up rows in the layouts of published sets."""

import json
from collections import Counter
from pathlib import Path

import pandas
import pytest

from opencompass_fastvllm.errors import ConfigError
from tests.support.question_files import (
    CHOOSE,
    CHOOSE_SEVERAL,
    FIXTURES,
    OPEN,
    prompts_and_golds,
    read,
)

METALS = "\n\nA) 氖\nB) 铁\nC) 盐"
RIGHT = {
    "aliases.jsonl": [("Capital of China?" + OPEN, ["Beijing", "Peking"])],
    "alpaca.jsonl": [("Add these numbers.\n\n3, 4" + OPEN, "7")],
    "body.jsonl": [
        ("A shelf holds 14 jars. Six are taken away.\n\nHow many jars are left?" + OPEN, "8"),
        ("A ferry makes 3 trips with 20 cars on each.\n\nHow many cars cross?" + OPEN, "60"),
    ],
    "chinese-header.csv": [("一加一" + OPEN, "2")],
    "distractors.csv": [
        (
            "Which of these is a noble gas?\n\nA) nitrogen\nB) chlorine\nC) oxygen\nD) argon"
            + CHOOSE,
            "D",
        ),
        ("Which of these is a mammal?\n\nA) gecko\nB) trout\nC) dolphin\nD) heron" + CHOOSE, "C"),
    ],
    "empty-answer-column.jsonl": [("Which is a metal?\n\nA) tin\nB) wax" + CHOOSE, "A")],
    "empty-options.jsonl": [("What is 6 times 7?" + OPEN, "42")],
    "excel-dates.csv": "excel-dates.csv:2: '1月2日' looks like a fraction made into a date",
    "final-answer.jsonl": [("What is 6 times 7?" + OPEN, "42"), ("What is 9 less 4?" + OPEN, "5")],
    "gbk.csv": [("一加一等于几" + OPEN, "2")],
    "inline-cn.csv": [("哪个是金属？A.氖B.铁C.盐" + OPEN, "B")],
    "label-solution.jsonl": [("1+1?" + OPEN, r"It is \boxed{2}")],
    "merged-options.xlsx": [("哪个是金属" + METALS + CHOOSE, "B")],
    "mmlu-hf.jsonl": [("Metal?\n\nA) neon\nB) iron" + CHOOSE, "B")],
    "options-dict.jsonl": [("Metal?\n\nA) neon\nB) iron" + CHOOSE, "B")],
    "options-fullwidth-head.csv": [("哪个是金属？" + METALS + CHOOSE, "B")],
    "options-one-cell.csv": [
        (f"哪个是金属？{METALS}\nD) 水{CHOOSE}", "B"),
        (f"哪个是气体？{METALS}\nD) 水{CHOOSE}", "A"),
    ],
    "options-suffix-one-multi.csv": [
        ("哪个是金属？" + METALS + CHOOSE_SEVERAL, "B"),
        ("哪些是固体？" + METALS + CHOOSE_SEVERAL, "BC"),
    ],
    "second-sheet-other-header.xlsx": "Sheet row 1 and .*填空题 row 1",
    "several-letters.jsonl": [
        ("Which are prime?\n\nA) 2\nB) 4\nC) 5\nD) 9" + CHOOSE_SEVERAL, "AC"),
        ("Which are even?\n\nA) 3\nB) 6\nC) 7\nD) 8" + CHOOSE_SEVERAL, "BD"),
    ],
    "stray-cell.xlsx": [("1+1" + OPEN, "2")],
    "superscript.xlsx": [("计算 2^10" + OPEN, "1024"), ("1000写成幂" + OPEN, "10^3")],
    "utf16.txt": [("一加一等于几" + OPEN, "2")],
    "wrapped.json": [("What is 6 times 7?" + OPEN, "42")],
}


@pytest.mark.parametrize("name", sorted(file.name for file in FIXTURES.iterdir()))
def test_each_file_that_was_misread_has_its_right_result(name):
    if isinstance(RIGHT[name], str):
        with pytest.raises(ConfigError, match=RIGHT[name]):
            prompts_and_golds(FIXTURES / name)
    else:
        assert prompts_and_golds(FIXTURES / name) == RIGHT[name]


LISTED = "Q?\n\nA) x\nB) y" + CHOOSE
PAIRS = [dict(label="A", text="x"), dict(label="B", text="y")]
LAYOUTS = {
    "SVAMP": (
        dict(ID="1", Body="Two.", Question="Q?", Equation="1+1", Answer=2.0, Type="Sum"),
        ("Two.\n\nQ?" + OPEN, "2.0"),
    ),
    "AGIEval": (
        dict(passage="P.", question="Q?", options=["(A)x", "(B)y"], label="B", answer=None),
        ("P.\n\nQ?\n\nA) (A)x\nB) (B)y" + CHOOSE, "B"),
    ),
    "AGIEval, several": (
        dict(passage=None, question="Q?", options=["x", "y"], label=["B", "A"], other=dict(a=1)),
        ("Q?\n\nA) x\nB) y" + CHOOSE_SEVERAL, "AB"),
    ),
    "AGIEval on the hub": (dict(query="Q?", choices=["x", "y"], gold=[1]), (LISTED, "B")),
    "MMLU": (dict(question="Q?", subject="s", choices=["x", "y"], answer=0), (LISTED, "A")),
    "MMLU-Pro": (
        dict(question="Q?", options=["x", "y"], answer="B", answer_index=1),
        (LISTED, "B"),
    ),
    "ARC": (dict(question=dict(stem="Q?", choices=PAIRS), answerKey="B"), (LISTED, "B")),
    "ARC on the hub": (
        dict(question="Q?", choices=dict(text=["x", "y"], label=["1", "2"]), answerKey="1"),
        (LISTED, "A"),
    ),
    "C-Eval": (dict(id=0, question="Q?", A="x", B="y", answer="B", explanation="e"), (LISTED, "B")),
    "CMMLU": ({"": 0, "Question": "Q?", "A": "x", "B": "y", "Answer": "A"}, (LISTED, "A")),
    "MedQA": (
        dict(question="Q?", answer="y", options=dict(A="x", B="y"), answer_idx="B"),
        (LISTED, "B"),
    ),
    "RACE": (
        dict(article="P.", answer="A", question="Q?", options=["x", "y"]),
        ("P.\n\n" + LISTED, "A"),
    ),
    "TriviaQA": (
        dict(question="Q?", answer=dict(aliases=["y", "x"], normalized_value="z", value="x")),
        ("Q?" + OPEN, ["x", "y"]),
    ),
    "TriviaQA's own": (
        dict(Question="Q?", Answer=dict(Value="x", Aliases=["y"])),
        ("Q?" + OPEN, ["x", "y"]),
    ),
    "two passages": (
        dict(context_1="P.", context_2="R.", question="Q?", answer=1),
        ("P.\n\nR.\n\nQ?" + OPEN, "1"),
    ),
    "SQuAD": (
        dict(context="P.", question="Q?", answers=dict(text=["x", "x", "y"], answer_start=[0])),
        ("P.\n\nQ?" + OPEN, ["x", "y"]),
    ),
    "Alpaca": (
        dict(instruction="Add.", input="1 2", output="3", text="Add. ### 1 2 ### 3"),
        ("Add.\n\n1 2" + OPEN, "3"),
    ),
    "Alpaca, no input": (
        dict(instruction="Q?", input="", output="3", text="Q? ### 3"),
        ("Q?" + OPEN, "3"),
    ),
    "MATH": (
        dict(problem="Q?", level="Level 1", type="Algebra", solution=r"So \boxed{2}."),
        ("Q?" + OPEN, r"So \boxed{2}."),
    ),
    "MATH-500": (dict(problem="Q?", solution=r"So \boxed{2}.", answer="2"), ("Q?" + OPEN, "2")),
    "OlympiadBench": (
        dict(context="P.", question="Q?", final_answer=["1", "2"], is_multiple_answer=True),
        ("P.\n\nQ?" + OPEN, "1, 2"),
    ),
    "GAOKAO": (
        dict(year="2010", question="哪个（ ）\nA. x\nB. y\n", answer=["B"], analysis="故选B"),
        ("哪个（ ）\nA. x\nB. y" + OPEN, "B"),
    ),
    "BBH": (dict(input="Q?\n(A) x\n(B) y", target="(B)"), ("Q?\n(A) x\n(B) y" + OPEN, "(B)")),
    "a finished prompt": (dict(question="Q?", prompt="Say: Q?", answer=1), ("Q?" + OPEN, "1")),
    "a translation": (dict(question="Q?", 问题="问", answer=1), ("Q?" + OPEN, "1")),
    "an input": (dict(question="Q?", input="12", answer=1), ("Q?\n\n12" + OPEN, "1")),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_published_layout_as_json_and_as_pandas_saves_it(layout):
    record, right = LAYOUTS[layout]
    Path("q.jsonl").write_text(json.dumps(record))
    Path("wrapped.json").write_text(json.dumps(dict(keywords="k", example=[record]), indent=1))
    pandas.DataFrame([record]).to_json("columns.json")
    pandas.DataFrame([record]).to_csv("q.csv")
    for name in ("q.jsonl", "wrapped.json", "columns.json", "q.csv"):
        assert prompts_and_golds(name) == [right], name


def test_the_right_answer_lands_in_every_place_among_the_wrong_ones():
    rows = "".join(f"Q{n},yes,no,never,nor\n" for n in range(400))
    questions = read("question,correct_answer,distractor1,distractor2,distractor3\n" + rows)
    assert all(each.choices["ABCD".index(each.answers[0])] == "yes" for each in questions)
    places = Counter(each.answers[0] for each in questions)
    assert min(places[letter] for letter in "ABCD") > 70


def test_half_of_an_emoji_does_not_stop_the_file():
    Path("q.jsonl").write_text(json.dumps(dict(question="Q\ud83d", answer=1)))
    assert prompts_and_golds("q.jsonl") == [("Q?" + OPEN, "1")]
