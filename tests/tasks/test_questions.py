import datetime
import json
from pathlib import Path

import openpyxl
import pytest

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.tasks.questions import Columns, Question, read_questions

CLEAN = [Question("Agent, code?", "007", []), Question("Half of 一?", "1/2", [])]
CSV = 'question,answer\n"Agent, code?",007\nHalf of 一?,1/2\n'
CHOICE = [Question("Pick", "B", ["red", "blue", "green"])]


def read(content, name="q.csv", **columns):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_questions(Path(name), Columns(**columns))


def workbook(*rows, formats=()):
    book = openpyxl.Workbook()
    book.active.title = "Notes"
    sheet = book.create_sheet("Data")
    for row in rows:
        sheet.append(row)
    for cell, form in formats:
        sheet[cell].number_format = form
    book.save("q.xlsx")
    return Path("q.xlsx").read_bytes()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.csv", CSV),
        ("Q.CSV", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("q.csv", CSV.replace("\n", "\r")),
        ("q.csv", "sep=;\nQuestion ; ANSWER\nAgent, code?;007\n;\n\nHalf of 一?; 1/2;\n"),
        (
            "q.tsv",
            "My quiz, part 1\n\nid\tProblem\tGold\n1\tAgent, code?\t007\n2\tHalf of 一?\t1/2",
        ),
        ("q.txt", "answer|question\n007|Agent, code?\nanswer|question\n1/2|Half of 一?\n"),
        (
            "q.jsonl",
            '{"Question": "Agent, code?", "Answer": "007", "more": {"a": 1}}\n\n'
            '{"Answer": "1/2", "Question": "Half of 一?"}',
        ),
        ("q.json", json.dumps([dict(question=q, answer=a) for q, a, _ in CLEAN], indent=2)),
    ],
)
def test_each_form_gives_the_clean_files_questions(name, content):
    assert read(content, name) == CLEAN


def test_a_workbook_gives_what_its_cells_show():
    rows = [
        ["Quiz"],
        [],
        ["Question", "Answer", "When"],
        ["Agent, code?", 7, datetime.date.today()],
    ]
    rows += [[], ["Half of 一?", "1/2"], ["Share?", 0.07], ["Sum?", 0.1 + 0.2]]
    content = workbook(*rows, formats=[("B4", "000"), ("B7", "0%")])
    assert [row.answer for row in read(content, "q.xlsx")] == ["007", "1/2", "7%", "0.3"]


def test_numbers_in_json_stay_as_typed():
    assert read('{"question": 1, "answer": 2.50}', "q.jsonl") == [Question("1", "2.50", [])]


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("q.csv", "question,A,B,C,D,answer\nPick,red,blue,green,,b", {}),
        ("q.csv", "question,Option A,option_b,OPTION C,answer\nPick,red,blue,green,(B)", {}),
        ("q.csv", "question,option1,option2,option3,answer\nPick,red,blue,green,B", {}),
        ("q.csv", "question,Answer A,Answer B,Answer C,Answer\nPick,red,blue,green,B", {}),
        (
            "q.jsonl",
            '{"input": "Pick", "A": "red", "B": "blue", "C": "green", "D": NaN, "gold": "B"}',
            {},
        ),
        ("q.csv", "question,a,b,c,answer\nPick,red,blue,green,Blue", {}),
        ("q.jsonl", '{"question": "Pick", "choices": ["red", "blue", "green"], "answer": "B"}', {}),
        (
            "q.csv",
            "Frage;x;y;z;Lösung\nPick;red;blue;green;B.",
            dict(question="frage", answer="Lösung", choices=["x", "y", "z"]),
        ),
    ],
)
def test_each_form_of_choices(name, content, columns):
    assert read(content, name, **columns) == CHOICE


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("q.csv", "", "is empty"),
        ("q.csv", "question,answer\n", "no questions"),
        ("q.csv", "Frage;Antwort\nx;1", "has 'Frage', 'Antwort'.*--question-column"),
        ("q.csv", CSV.encode("utf-16"), "not UTF-8"),
        ("q.csv", "question,answer\nOne, two?,3", "q.csv:2 has more cells"),
        ("q.csv", 'question,answer\nx,1\n"open,2\ny,3', "q.csv:3.*quotes"),
        ("q.csv", "question,answer,\nOne, two?,3", "q.csv:2 has more cells"),
        ("q.csv", "question,answer\nx,1\nanswer,question\n2,y", "q.csv:3 is a header"),
        ("q.csv", "question,answer\nx,1\ny,", "q.csv:3 needs one answer"),
        ("q.csv", "question,answer,Answer\nx,1,2", "two columns"),
        ("q.csv", "question,A,B,answer\nx,2,1,1", "Give its letter"),
        ("q.csv", "question,A,B,answer\nx,p,q,C", "from A to B"),
        ("q.csv", "question,A,B,C,answer\nx,p,,r,C", "no gap"),
        ("q.csv", "question,A,B,C,answer\nx,p,q,r,q\nScurvy?,C,D,A,C", "q.csv:3.*Give its letter"),
        ("q.csv", "question,A,B,C,answer\nx,C,D,K,K\nScurvy?,C,D,A,C", "q.csv:3.*Give its letter"),
        ("q.csv", "question,A,B,D,answer\nx,p,q,r,A", "no choice C"),
        ("q.csv", "question,choice0,choice1,choice2,answer\nx,p,q,r,A", "from 0"),
        ("q.csv", "question,first,second,answer\nx,p,q,A", "no choices were found"),
        ("q.csv", "question;answer\nHalf?;0,5", "decimal with a point"),
        ("q.csv", '"My quiz\nquestion,answer\nx,1', "q.csv:1.*quotes"),
        ("q.jsonl", '{"question": "x", "answer": NaN}', "needs one answer"),
        ("q.jsonl", '{"question": "x", "answer": 1}\n{"question"', "q.jsonl:2 is not valid JSON"),
        ("q.jsonl", '{"question": "x", "answer": ["1", "2"]}', "needs one answer"),
        ("q.xlsx", "text", "not a valid xlsx"),
        ("q.xls", "text", "Save it as"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(name, content, message):
    with pytest.raises(ConfigError, match=message):
        read(content, name)


def test_an_answer_that_a_spreadsheet_made_a_date_is_named():
    content = workbook(["question", "answer"], ["Half?", datetime.date(2026, 1, 2)])
    with pytest.raises(ConfigError, match=r"Data row 2.*date.*as text"):
        read(content, "q.xlsx")


def test_letters_are_letters_where_every_answer_is_one():
    assert read("question,A,B,C,answer\nx,C,D,A,C")[0].answer == "C"
    assert read("id,topic,question,answer\n1,t,Which? A) x B) y,B")[0].answer == "B"
