"""A user's file on real OpenCompass: what the model is sent, and how it is graded."""

import json
import shutil
from pathlib import Path

from tests.support import runs
from tests.support.commands import fastvllm
from tests.support.pictures import png
from tests.support.question_files import FIXTURES
from tests.workflows.test_eval import saved_config, scores


def sent(engine):
    return sorted(engine.tokenizer.decode(list(request.tokens)) for request in engine.requests)


def test_each_row_of_a_mixed_file_is_graded_by_its_own_kind(path, engine):
    listed = dict(options=["2", "4", "5"])
    cases = [
        (dict(**listed, answers="B"), "ANSWER: B", True),
        (dict(**listed, answers="AC"), "ANSWER: C, A", True),
        (dict(**listed, answers="AC"), "ANSWER: A", False),
        (dict(answers=["Beijing", "Peking"]), r"\boxed{Peking}", True),
        (dict(answers=["Beijing", "Peking"]), r"\boxed{Nanjing}", False),
        (dict(answers="1/2"), r"\boxed{0.5}", True),
        (dict(body="哪个？A.氖B.铁", answers="(b)"), r"\boxed{B}", True),
        (dict(body="哪个？A.氖B.铁", answers="(b)"), r"\boxed{A}", False),
    ]
    rows = (json.dumps(dict(question=f"#{n}#", **row)) for n, (row, *_) in enumerate(cases))
    Path("mixed.jsonl").write_text("\n".join(rows))
    engine.answer = lambda prompt: engine.tokenizer.encode(cases[int(prompt.split("#")[1])][1])
    assert scores(path, "mixed.jsonl")["mixed"]["score"] == 62.5
    [run] = Path("outputs/eval").iterdir()
    samples = json.loads(fastvllm("report", run, "--json").stdout)["samples"]
    assert [sample["correct"] for sample in samples] == [correct for *_, correct in cases]


def test_a_system_column_is_a_system_message_and_an_image_column_an_image(vision, engine):
    Path("set/photos").mkdir(parents=True)
    Path("set/photos/红.png").write_bytes(png("red"))
    Path("set/q.csv").write_text(
        "system,image,question,answer\nBe brief.,photos\\红.png,Colour?,red\n,,Sum?,2\n"
    )
    engine.answer = lambda prompt: engine.tokenizer.encode(r"\boxed{red}")
    assert scores(vision, "set/q.csv")["q"]["score"] == 50
    [media] = [request.media for request in engine.requests if request.media]
    assert [image.read() for image in media.images] == [png("red")]
    system, user = media.messages
    assert system == dict(role="system", content=[dict(type="text", text="Be brief.")])
    assert [block["type"] for block in user["content"]] == ["image", "text"]


def test_a_text_models_template_gets_the_system_column_in_that_role(path, engine):
    Path("q.csv").write_text("system,question,answer\nBe brief.,Sum?,2\n")
    engine.answer = lambda prompt: engine.tokenizer.encode(r"\boxed{2}")
    scores(path, "q.csv")
    assert sent(engine)[0].startswith("<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user")


def test_the_columns_and_the_first_prompt_are_printed_before_any_engine_starts(path, engine):
    rows = dict(id=1, passage="See max_out_len.\x1b", question="Q?", choices=["x", "y"], answer=1)
    Path("q.jsonl").write_text(json.dumps(rows))
    printed = fastvllm("eval", path, "q.jsonl", "--dry-run").stdout
    for part in (
        "columns used: 'passage' as context; 'question' as question; 'choices' as choices",
        "columns left out: 'id'\n",
        "count the choices from 0",
        "first prompt:\n    See max_out_len.\\x1b\n    \n    Q?\n    \n    A) x\n    B) y\n",
        "its gold:\n    B\n",
    ):
        assert part in printed
    assert not engine.specs


def test_samples_that_were_generated_without_a_column_are_not_resumed(path, engine):
    shutil.copy(FIXTURES / "body.jsonl", "body.jsonl")
    Path("plain.csv").write_text("id,Question,Option A,Option B,Answer\n1,Q?,x,y,A\n")
    engine.answer = lambda prompt: engine.tokenizer.encode(r"\boxed{8}")
    scores(path, "body.jsonl", "plain.csv")
    body, plain = saved_config()["datasets"]
    assert body["columns_found"] == ["body"] and "columns_found" not in plain
    [file] = Path("outputs/eval").glob("*/predictions/*/body.origin")
    origin = json.loads(file.read_bytes())
    del origin["dataset"]["columns_found"]
    file.write_text(json.dumps(origin))
    runs.wait_for_a_new_second()
    resumed = fastvllm("eval", path, "body.jsonl", "plain.csv", "--debug", "-r")
    assert resumed.exit_code == 1 and "columns_found" in resumed.stderr
