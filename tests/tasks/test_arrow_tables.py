"""Parquet, verl's layout, Hugging Face datasets, nested fields and images as bytes."""

import base64
import json
from pathlib import Path

import datasets
import pandas
import pytest

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.tasks.questions import Columns, read_questions
from tests.support.pictures import png
from tests.support.question_files import prompts_and_golds


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache/datasets")


def verl_row(text, gold, **more):
    return dict(
        data_source="made-up",
        prompt=[dict(role="user", content=text)],
        reward_model=dict(style="rule", ground_truth=gold),
        extra_info=dict(index=3, answer="a long solution"),
        **more,
    )


def read(rows, name="q.parquet", **columns):
    frame = pandas.DataFrame(rows)
    if name.endswith("jsonl"):
        frame.to_json(name, orient="records", lines=True)
    else:
        getattr(frame, f"to_{Path(name).suffix[1:]}")(name, index=False)
    return read_questions(Path(name), Columns(**columns))


@pytest.mark.parametrize("name", ["q.parquet", "q.jsonl", "q.csv"])
def test_verls_layout_needs_no_flags(name):
    found = read([verl_row("1+1?", "2", question="raw", answer="other")], name)
    [question] = found.questions
    assert (question.messages, question.answers) == ([dict(role="user", content="1+1?")], ["2"])
    assert question.fields["extra_info.index"] == 3
    assert found.used == {"question": ["prompt"], "answer": ["reward_model.ground_truth"]}


@pytest.mark.parametrize(
    ("gold", "answers"),
    [
        (0, ["0"]),
        (["Ann", "Bo"], ["Ann", "Bo"]),
        (dict(target=["Ann", "Bo"]), ["Ann", "Bo"]),
        (dict(target=6, numbers=[2, 3]), ['{"target": 6, "numbers": [2, 3]}']),
        ("", [""]),
    ],
)
def test_a_scorer_may_have_any_ground_truth(gold, answers):
    [question] = read([verl_row("Go.", gold)], answer_optional=True).questions
    assert (question.answers, question.fields["reward_model.ground_truth"]) == (answers, gold)


def test_messages_survive_pandas_conversion_of_parquet_to_csv():
    chat = [dict(role="system", content="Be\nbrief."), dict(role="user", content="1+1?")]
    read([dict(prompt=chat, answer="2")])
    assert read(pandas.read_parquet("q.parquet"), "q.csv").questions[0].messages == chat


def test_parquet_gives_what_json_gives():
    rows = [
        dict(question="Pick", choices=["p", "q"], answer=0),
        dict(question="选择", choices=["r", "s", "t"], answer=2),
    ]
    read(rows), read(rows, "q.jsonl")
    assert prompts_and_golds("q.parquet") == prompts_and_golds("q.jsonl")
    assert [gold for _, gold in prompts_and_golds("q.parquet")] == ["A", "C"]


def test_dotted_names_reach_nested_fields():
    rows = [dict(item=dict(ask="Who?", notes=["Ann came."]), key=dict(x=dict(y="Ann")))]
    names = dict(question="item.ask", context=["item.notes.0"])
    [question] = read(rows, answer="key.x.y", **names).questions
    assert (question.text, question.answers) == ("Ann came.\n\nWho?", ["Ann"])
    with pytest.raises(ConfigError, match=r"value at 'key\.z'.*fields are x"):
        read(rows, answer="key.z", **names)


@pytest.mark.parametrize(
    "cell",
    [
        png("red"),
        dict(bytes=png("red"), path="gone.png"),
        [dict(bytes=png("red"), path=None)],
        dict(bytes=None, path="red.png"),
        base64.b64encode(png("red")).decode(),
    ],
    ids=["bytes", "datasets", "verl", "path", "base64"],
)
def test_an_image_may_be_bytes_or_a_path(cell):
    Path("red.png").write_bytes(png("red"))
    [question] = read([dict(question="Colour?", image=cell, answer="red")]).questions
    assert [Path(image).read_bytes() for image in question.images] == [png("red")]


def test_images_under_any_name_are_sent_unless_they_show_the_answer():
    row = dict(question="Colour?", figure=png("red"), solution_figure=png("blue"), answer="red")
    assert read([row]).used["image"] == ["figure"]
    assert read([row], images=["solution_figure"]).used["image"] == ["solution_figure"]


def test_images_go_to_their_marks_in_messages():
    pictures = [dict(bytes=png("red")), dict(bytes=png("blue"))]
    rows = [verl_row("<image>or<image>?", "1", images=pictures), verl_row("Hi", "2", images=[])]
    first, second = (question.messages[0]["content"] for question in read(rows).questions)
    shown = [block.get("text") or Path(block["image"]).read_bytes() for block in first]
    assert shown == [png("red"), "or", png("blue"), "?"]
    assert second == "Hi"
    with pytest.raises(ConfigError, match="places for 1 images, and it has 2"):
        read([verl_row("<image>?", "1", images=pictures)])


def test_messages_that_lack_the_choices_are_refused():
    with pytest.raises(ConfigError, match="lack the choice 'neon'"):
        read([verl_row("Which gas?", "A", choices=["neon", "iron"])])


def test_a_damaged_parquet_file_is_named():
    Path("q.parquet").write_text("version https://git-lfs")
    with pytest.raises(ConfigError, match="not a valid Parquet file"):
        read_questions(Path("q.parquet"), Columns())


def golds(name):
    return [each.answers[0] for each in read_questions(Path(name), Columns()).questions]


def test_a_dataset_is_read_by_config_and_split():
    Path("set").mkdir()
    for name in ("a-train", "a-test", "b-easy", "b-hard"):
        Path(f"set/{name}.jsonl").write_text(json.dumps(dict(question="?", answer=name)))
    splits = dict(a=["train", "test"], b=["easy", "hard"])
    configs = [
        dict(config_name=key, data_files=[dict(split=s, path=f"{key}-{s}.jsonl") for s in own])
        for key, own in splits.items()
    ]
    Path("set/README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\n")
    assert golds("hf:set:a") + golds("hf:./set:a:train") == ["a-test", "a-train"]
    for name, problem in [
        ("hf:set", "Config name is missing"),
        ("hf:set:b", "splits easy, hard. Name one, as in hf:set:b:easy"),
        ("hf:set:a:dev", "Unknown split"),
    ]:
        with pytest.raises(ConfigError, match=problem):
            golds(name)


def test_a_class_label_is_read_as_its_name():
    rows = datasets.Dataset.from_dict(dict(question=["Wet?", "Dry?"], label=[1, 0]))
    rows = rows.cast_column("label", datasets.ClassLabel(names=["no", "yes"]))
    rows.save_to_disk("saved")
    rows.to_parquet("q.parquet")
    assert golds("hf:saved") == golds("q.parquet") == ["yes", "no"]


def test_a_float32_is_the_number_that_was_meant():
    frame = pandas.DataFrame(dict(question=["Q", "R"], answer=[0.1, 0.375]))
    assert [q.answers for q in read(frame.astype({"answer": "float32"})).questions] == [
        ["0.1"],
        ["0.375"],
    ]


def test_an_instruction_does_not_take_the_place_of_messages():
    row = dict(instruction="Be kind.", messages=[dict(role="user", content="1+1?")], answer="2")
    assert read([row]).questions[0].text == "1+1?"


def test_a_reward_model_with_no_ground_truth_is_not_verls():
    row = dict(prompt="1+1?", reward_model=dict(style="rule"), answer="2")
    assert read([row]).questions[0].answers == ["2"]


@pytest.mark.parametrize("row", [verl_row("<image>What?", "1"), dict(query="<image 1>?", gold=1)])
def test_a_question_that_lost_its_image_is_refused(row):
    with pytest.raises(ConfigError, match="place for an image"):
        read([row])


def test_choices_keep_their_own_letters():
    [question] = read([dict(question="Q", choices=["B. p", "A. q"], answer="B")]).questions
    assert (question.choices, question.answers) == (["A. q", "B. p"], ["B"])
