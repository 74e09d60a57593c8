"""A question keeps its chat messages, and every column of its row."""

import json

import pytest

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.tasks.questions import ROW, Columns, Fields, read_questions

CHAT = [{"role": "system", "content": "Be brief. "}, {"role": "user", "content": " {1+1}?\n"}]


def saved(folder, *records):
    path = folder / "quiz.jsonl"
    path.write_text("\n".join(map(json.dumps, records)))
    return path


@pytest.mark.parametrize("name", ["prompt", "messages"])
def test_messages_are_kept_as_they_are(tmp_path, name):
    [question] = read_questions(saved(tmp_path, {name: CHAT, "answer": 2}), Columns()).questions
    assert (question.messages, question.text, question.answers) == (CHAT, "{1+1}?", ["2"])


def test_messages_that_end_with_the_answer_are_refused(tmp_path):
    chat = [*CHAT, {"role": "assistant", "content": "2"}]
    with pytest.raises(ConfigError, match="end with the assistant's"):
        read_questions(saved(tmp_path, {"messages": chat, "answer": 2}), Columns())


def test_the_dataset_carries_every_column(tmp_path):
    from opencompass_fastvllm.plugin.question_file import QuestionFile

    first = {"id": 7, "question": "1+1?", "answer": "2", "info": {"tags": ["a"], "p": 0.5}}
    second = {"id": "x", "question": "2+2?", "answer": 4, "hard": False}
    rows = list(map(Fields.from_json, QuestionFile.load(str(saved(tmp_path, first, second)))[ROW]))
    assert rows == [first | {"hard": None}, second | {"info": None}]
    assert (rows[0]["info.p"], rows[0]["info.tags.0"], rows[1].get("info.p")) == (0.5, "a", None)
    assert dict(rows[0].flat())["info.tags"] == ["a"]


def test_the_answer_may_be_optional(tmp_path):
    path = saved(tmp_path, {"question": "Write a poem.", "id": 1})
    assert read_questions(path, Columns(answer_optional=True)).questions[0].answers == [""]
