import datetime
import json
from pathlib import Path

import openpyxl
import pytest
from openpyxl.drawing.image import Image

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.tasks.questions import Question, tables
from tests.support.pictures import picture
from tests.support.question_files import read

CLEAN = [Question("Agent, code?", ["007"]), Question("Half of 一?", ["1/2"])]
CSV = 'question,answer\n"Agent, code?",007\nHalf of 一?,1/2\n'
CHOICE = [Question("Pick", ["B"], ["red", "blue", "green"], "ABC")]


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
        ("q.json", json.dumps([dict(question=q, answer=a) for q, [a], *_ in CLEAN], indent=2)),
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
    assert [row.answers[0] for row in read(content, "q.xlsx")] == ["007", "1/2", "7%", "0.3"]


def test_numbers_in_json_stay_as_typed():
    assert read('{"question": 1, "answer": 2.50}', "q.jsonl") == [Question("1", ["2.50"])]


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
        ("q.csv", "question,choice0,choice1,choice2,answer\nPick,red,blue,green,B", {}),
        ("q.csv", "题干（必填）,选项一,选项二,选项三,正确答案\nPick,red,blue,green,B、blue", {}),
        ("q.csv", "```csv\nquestion,choices,answer\nPick,red|blue|green,1.0\n```", {}),
        (
            "q.jsonl",
            '```json\n// quiz\n{"input": "Pick", "options": "red;blue;green", "gold": "B"}\n```',
            {},
        ),
        ("q.csv", "question,answer1,answer2,answer3,correct\nPick,red,blue,green,B", {}),
        ("q.csv", "题目,答案,选项,,\nPick,B,red,blue,green", {}),
        ("q.csv", "题目,选项,,,答案\n,A,B,C,\nPick,red,blue,green,B", {}),
        ("q.csv", "题目,选项,答案\nPick,A、red；B、blue；C、green,B", {}),
        ("q.csv", "题目,选项,答案\nPick,（A）red（B）blue（C）green,B", {}),
        ("q.csv", "题目,选项,答案\nPick,A red B blue C green,B", {}),
        ("q.csv", '题目,选项,答案\nPick,"red\nblue\ngreen",B', {}),
        ("q.csv", 'problem,options,gold\nPick,"a ) red , b ) blue , c ) green",b', {}),
        ("q.csv", "question,choices,answer\nPick,['red' 'blue' 'green'],1", {}),
        ("q.csv", "question,choices,answer\nPick,red|blue|green,['B']", {}),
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
        ("q.csv", b"question,answer\n\x81,1", "not text in UTF-8"),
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
        ("q.csv", "question,A,B,C,answer\nx,p,q,r,1", "Give its letter"),
        ("q.csv", "question,A,B,answer\nx,p,q,A\ny,2,3,2", "q.csv:3.*Give its letter"),
        ("q.csv", "question,A,B,answer\nx,p,q,A\ny,,,B", "q.csv:3.*no choices"),
        ("q.csv", "question,A,Option A,B,answer\nx,p,q,r,A", "'A' and 'Option A'"),
        ("q.csv", "题目,选项,答案\n哪个,氖铁盐,B", "2 to 26 choices"),
        ("q.csv", "question,answer\nx,A\ny,B\nz,42", "no choices"),
        ("q.csv", "question,甲,乙,answer\nx,p,q,A\nVitamin B.,p,q,AB", "left out: '甲', '乙'"),
        ("q.csv", "question,甲,乙,answer\nIn DNA?,p,q,A\ny,p,q,none", "no choices"),
        ("q.csv", "question,answer\nx,A\nWhich? A) p B) q,B", "q.csv:2.*no choices"),
        ("q.csv", "question,picks,answer\nw,,1\nx,,2\ny,,3\nz,p q,B", "q.csv:5.*no choices"),
        ("q.csv", "题目,答案\n哪个,B.铁", "no choices"),
        ("q.csv", "question,one,two,answer\nx,p,q,q\ny,r,s,r", "choices in 'one', 'two'"),
        ("q.jsonl", '{"input": "x", "picks": ["p", "q"], "gold": 1}', "choices in 'picks'"),
        ("q.jsonl", '{"input": "x", "answers": ["yes", "no"], "correct": "B"}', "'correct' could"),
        ("q.jsonl", '{"input": "x", "choices": [{"a": 1}, {"a": 2}], "gold": 1}', "2 to 26"),
        ("q.csv", "question,answer,gold\nx,1,1\ny,2,3", "q.csv:3: 'answer' and 'gold'"),
        ("q.csv", "题目,答案,标准答案\nx,1,2", "'答案' and '标准答案'.*--answer-column"),
        ("q.csv", "question,label,solution\nx,geography,Paris", "'solution' and 'label'"),
        ("q.csv", "question,answer\nx,\"['Beijing', 'Peking']\"", "name the column 'answers'"),
        ("q.csv", "question,answer\nx,\ny,", "needs one answer"),
        ("q.csv", "passage,question,answer\np,x,1\np,,2", "q.csv:3 needs one question"),
        ("q.csv", "question,image,answer\nx,gone.png,1", "q.csv:2: its image 'gone.png'"),
        ("q.csv", "question,answer\nHalf?,2-Jan", "q.csv:2: '2-Jan'.*date"),
        ("q.csv", "题目,答案\n比是多少,3:04", "q.csv:2: '3:04'.*time"),
        ("q.csv", "题目,答案\n12位数,1.23457E+11", "q.csv:2.*long number"),
        ("q.csv", "question,A,B,answer\nx,#NAME?,2x,B", "formula"),
        ("q.json", '{"question": "A.p B.q 2. A.r B.s", "answer": ["A", "B"]}', "several questions"),
        ("q.json", '{"a": [{"input": 1, "gold": 1}], "b": [{"input": 2, "gold": 2}]}', "'a'.*'b'"),
        ("q.csv", "question,first,second,answer\nx,p,q,A", "no choices were found"),
        ("q.csv", "question;answer\nHalf?;0,5", "decimal with a point"),
        ("q.csv", '"My quiz\nquestion,answer\nx,1', "q.csv:1.*quotes"),
        ("q.jsonl", '{"question": "x", "answer": NaN}', "needs one answer"),
        ("q.jsonl", '{"question": "x", "answer": 1}\n{"question"', "q.jsonl:2 is not valid JSON"),
        ("q.jsonl", '{"question": "x", "answer": [1, 2]}', "list of numbers"),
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
    assert read("question,A,B,C,answer\nx,C,D,A,C")[0].answers == ["C"]
    assert read("id,topic,question,answer\n1,t,Which? A) x B) y,B")[0].answers == ["B"]


@pytest.mark.parametrize(
    ("content", "golds"),
    [
        ("question,answer\nSymbol of carbon?,C\nOf iron?,Fe\nOf tin?,Sn", ["C", "Fe", "Sn"]),
        ("question,answer\nIs A or B taller?,B\nLongest side of ABC?,AC", ["B", "AC"]),
        ("question,answer\nx,T\ny,F\nz,F", ["T", "F", "F"]),
        ("题目,答案\n国庆节是哪天,10月1日\nWhat time is it?,3:04", ["10月1日", "3:04"]),
        ('question,answer\nWhere is it positive?,"[1, 2]"', ["[1, 2]"]),
        ('question,A,B,answer\nWhere?,"[0, 1]","[1, 2]","[0, 1]"', ["A"]),
        ("question,A,B,C,answer\nWhich line?,AC,BC,AB,AB", ["C"]),
        ("question,A,B,C,answer\nx,p,q,r,C、A\ny,p,q,r,bc\nz,,,,42", ["AC", "BC", "42"]),
        ("question,option1,option2,answer\nx,p,q,1\ny,p,q,2", ["A", "B"]),
        ("question,A,B,answer\nx,10,20,20\ny,30,40,30", ["B", "A"]),
        ("question,A,B,answer\nx,0.5,1.0,1.0", ["B"]),
        ("题目,答案\n求xA、1 B、2,B", ["B"]),
        ("question,answer,label\nx,4,algebra\ny,5,geometry", ["4", "5"]),
        ("question,label,solution\nx,4,Two and two make 4.", ["4"]),
        ("question,answer,final_answer\nx,So #### 18,18", ["So #### 18"]),
        ("题目,答案\nA、B两地多远？A.3B.4C.5,\uff23", ["C"]),
    ],
)
def test_what_only_looks_ambiguous_is_read(content, golds):
    assert [question.answers for question in read(content)] == [[gold] for gold in golds]


def test_a_named_answer_column_settles_which_is_meant():
    content = "question,answer,gold\nx,1,\"['a', 'b']\""
    assert read(content, answer="gold")[0].answers == ["['a', 'b']"]


@pytest.mark.parametrize(
    ("limit", "name", "content"),
    [
        ("MAX_ROWS", "q.csv", "question,answer\n" + "x,1\n" * 11),
        ("MAX_CELLS", "q.csv", "question,answer\n" + "x,1\n" * 6),
        ("MAX_CELLS", "q.json", json.dumps([dict(question="x", answer=1)] * 6)),
        ("LONGEST_CSV_LINE", "q.csv", "question,answer\nx,1"),
        ("MAX_BYTES", "q.csv", "question,answer\nx,1"),
    ],
)
def test_a_file_past_a_limit_is_refused(monkeypatch, limit, name, content):
    monkeypatch.setattr(tables, limit, 10)
    with pytest.raises(ConfigError, match="Split it"):
        read(content, name)


def sheets(**rows):
    book = openpyxl.Workbook()
    for title, own in rows.items():
        sheet = book.create_sheet(title)
        for row in own:
            sheet.append(row)
    return book


def read_book(book):
    book.save("q.xlsx")
    return read(Path("q.xlsx").read_bytes(), "q.xlsx")


def test_a_passage_merged_over_its_questions_is_in_each_prompt():
    rows = [["材料", "题目", "选项", None, "答案"], [None, None, "A", "B"]]
    book = sheets(data=[*rows, ["文", "一", "p", "q", "A"], [None, "二", "r", "s", "B"]])
    for merged in ("A1:A2", "B1:B2", "C1:D1", "E1:E2", "A3:A4"):
        book["data"].merge_cells(merged)
    found = [(question.text, question.choices) for question in read_book(book)]
    assert found == [("文\n\n一", ["p", "q"]), ("文\n\n二", ["r", "s"])]


def test_a_picture_on_a_question_is_refused_and_a_logo_is_not():
    book = sheets(data=[["Quiz"], ["question", "answer"], ["This shape?", "square"]])
    book["data"].add_image(Image(picture("red")), "A1")
    assert read_book(book) == [Question("This shape?", ["square"])]
    for cell in ("A3", "D3"):
        book = sheets(data=[["Quiz"], ["question", "answer"], ["This shape?", "square"]])
        book["data"].add_image(Image(picture("red")), cell)
        with pytest.raises(ConfigError, match=r"data row 3.*picture"):
            read_book(book)


def test_a_sheet_that_may_hold_more_questions_is_named_and_notes_are_not():
    first = [["题目", "答案"], ["1+1", 2]]
    assert len(read_book(sheets(one=first, notes=[["Written in May."]]))) == 1
    with pytest.raises(ConfigError, match=r"one row 1.*two row 1"):
        read_book(sheets(one=first, two=[["序号", "填空", "答案"], [1, "2+2", 4]]))


def test_a_number_that_the_spreadsheet_cut_short_is_refused():
    assert read(workbook(["question", "answer"], ["Q", 3e20]), "q.xlsx")[0].answers == ["3e+20"]
    with pytest.raises(ConfigError, match="only 15 of its digits"):
        read(workbook(["question", "answer"], ["Q", 1.23456789012346e17]), "q.xlsx")


def test_a_formula_without_a_saved_value_is_not_an_empty_choice(tmp_path):
    book = openpyxl.Workbook()
    for row in (["question", "A", "B", "C", "answer"], ["Which?", "x", "y", "=1+2", "A"]):
        book.active.append(row)
    book.save(tmp_path / "q.xlsx")
    with pytest.raises(ConfigError, match=r"=1\+2 is a formula with no saved value"):
        read((tmp_path / "q.xlsx").read_bytes(), "q.xlsx")
