import json
import random
from pathlib import Path

import pytest

from opencompass_fastvllm import evaluate
from opencompass_fastvllm.tasks.templates import fill, with_line_breaks
from tests.support import benchmark_data, recipes, runs
from tests.support.commands import fastvllm
from tests.support.fake_server import FakeServer
from tests.support.pictures import ask, picture, png
from tests.workflows.test_eval import answering, saved_config, scores  # noqa: F401

pytestmark = pytest.mark.usefixtures("answering")
ENDING = "\nWork it out, and put your final answer in \\boxed{}."


def prompts(name="mine"):
    file = max(Path("outputs/eval").glob(f"*/predictions/*/{name}.json"))
    rows = json.loads(file.read_bytes()).values()
    return [[(each["role"], each["content"]) for each in row["origin_prompt"]] for row in rows]


def sent(engine):
    return [engine.tokenizer.decode(list(request.tokens)) for request in engine.requests]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (
            r"{q} \boxed{} \boxed{q} \frac{q}{q} \boxed{{}}",
            r"1 \boxed{} \boxed{q} \frac{q}{q} \boxed{}",
        ),
        ('{{q}} {"a": {"b": {q}}} x^{n} {1, 2}', '{q} {"a": {"b": 1}} x^{n} {1, 2}'),
        (r"\boxed{\frac{1}{2}} {q}_{q}", r"\boxed{\frac{1}{2}} 1_1"),
    ],
)
def test_only_columns_are_filled_in(template, expected):
    assert fill(template, {"q": 1}.__getitem__) == expected


def test_a_values_braces_are_never_filled_in():
    rng, parts = random.Random(0), ["{a}", "{b}", "{{", "}}", "\\boxed{", "\\1", "字", "\n"]
    for _ in range(200):
        row = {name: "".join(rng.choices(parts, k=5)) for name in "ab"}
        assert fill("{a} | {b}", row.__getitem__) == f"{row['a']} | {row['b']}"


def test_a_typed_line_break_is_told_from_latex():
    assert (
        with_line_breaks(r"{q}\nAnswer: a \neq \nu\n\nnext") == "{q}\nAnswer: a \\neq \\nu\n\nnext"
    )


def test_a_files_prompt_is_saved_runs_again_and_a_change_is_stale(path, engine):
    Path("prompt.txt").write_bytes(
        "\ufeff题：{question}\r\nUse \\boxed{answer}, 'it' \"s\".\r\n".encode()
    )
    Path("shots.csv").write_text("question,answer,rationale\nAgent?,007,\nTwo?,2,One more.\n")
    flags = ["mine.csv", "--prompt", "@prompt.txt", "--examples", "shots.csv", "--stop", r"\n\n"]
    assert scores(path, *flags, "--system", "Be {brief}.")["mine"]["score"] == 50
    ending = "\nUse \\boxed{answer}, 'it' \"s\"."
    assert prompts()[0] == [
        ("system", "Be {brief}."),
        ("user", f"题：Two?{ending}"),  # the first example is also a question
        ("assistant", "One more.\n\\boxed{2}"),
        ("user", "题：Is {answer} {idx}?" + ending),
    ]
    assert saved_config()["datasets"][0]["infer_cfg"]["inferencer"]["stopping_criteria"] == ["\n\n"]
    stale = fastvllm("eval", path, *flags, "--system", "Be long.", "--debug", "-r")
    assert stale.exit_code == 1 and "Be long." in stale.stderr
    Path("prompt.txt").unlink(), Path("shots.csv").unlink()
    runs.wait_for_a_new_second()
    assert fastvllm("run", max(Path("outputs/eval").glob("*/config.py")), "--debug").exit_code == 0
    assert sorted(sent(engine)[:2]) == sorted(sent(engine)[2:])


def test_messages_are_sent_as_they_are(path):
    chat = [("system", "S"), ("user", "Hi"), ("assistant", "Hello"), ("user", " Is {x} 204? ")]
    rows = [[dict(role=role, content=text) for role, text in each] for each in (chat, chat[1:2])]
    Path("mine.jsonl").write_text("\n".join(json.dumps(dict(prompt=row, answer=1)) for row in rows))
    scores(path, "mine.jsonl")
    assert prompts() == [chat, chat[1:2]]
    scores(path, "mine.jsonl", "--system", "T")
    assert prompts() == [[("system", "T"), *chat[1:]], [("system", "T"), chat[1]]]


def test_a_base_model_stops_before_its_own_next_question(path, engine):
    engine.answer = lambda _: engine.tokenizer.encode(
        " \\boxed{204}\n\nQuestion: B?\nAnswer: \\boxed{1}"
    )
    Path("shots.csv").write_text("question,answer\nTwo?,2\nThree?,3\n")
    found = scores(path, "mine.csv", "--base", "--examples", "shots.csv", "--shots", "1")
    assert found["mine"]["score"] == 50
    shot = f"Question: Two?{ENDING}\nAnswer: \\boxed{{2}}"
    assert f"{shot}\n\nQuestion: Agent?{ENDING}\nAnswer:" in sent(engine)


def test_catalogue_tasks_take_a_prompt_and_examples(path, public_data, monkeypatch):
    scores(path, "gsm8k", "math500", "--limit", "1", "--prompt", r"Q: {question}\nA:")
    assert prompts("gsm8k")[0][0][1].startswith("Q: Janet")
    assert prompts("math-500")[0][0][1].startswith("Q: Convert the point")
    monkeypatch.setenv("COMPASS_DATA_CACHE", recipes.data_folder(public_data))
    benchmark_data.make_up(Path("cache/data"))
    Path("shots.csv").write_text("question,A,B,C,D,answer\nGas?,iron,neon,salt,tin,B\n")
    scores(path, "gpqa", "--limit", "1", "--examples", "shots.csv", "--system", "S")
    system, shot, reply, _ = prompts("GPQA_diamond")[0]
    assert (system, reply) == (("system", "S"), ("assistant", "ANSWER: B"))
    assert shot[1].endswith("Gas?\n\nA) iron\nB) neon\nC) salt\nD) tin\n")
    error = fastvllm("eval", path, "gpqa", "--prompt", "{question}").stderr
    assert "Put {choices} in it" in error


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--prompt", "{questoin}"], "Did you mean {question}?"),
        (["--prompt", "{question} {answer}"], "would show the model the answer"),
        (["--prompt", "prompt.txt"], "write @FILE"),
        (["--system", "@absent.txt"], "Cannot read absent.txt"),
        (["--shots", "2"], "Add --examples"),
        (["--examples", "mine.csv"], "0 examples that are not among the questions"),
    ],
)
def test_a_prompt_that_would_spoil_the_score_is_refused(path, flags, message):
    result = fastvllm("eval", path, "mine.csv", *flags)
    assert result.exit_code == 1 and message in result.stderr


def test_shots_come_from_a_training_split_and_never_from_the_questions(path, public_data):
    scores(path, "gsm8k", "--limit", "1", "--shots", "1")
    shot, reply, question = (text for _, text in prompts("gsm8k")[0])
    first = json.loads((public_data / "data/gsm8k/train.jsonl").read_text().partition("\n")[0])
    assert shot.startswith(first["question"]) and reply == first["answer"] and "Janet" in question
    assert "Give --examples a file" in fastvllm("eval", path, "aime2024", "--shots", "1").stderr


def test_a_system_prompt_leaves_a_configs_own_examples(path, engine):
    data = runs.dataset(
        "own",
        ["One?", "Two?"],
        dict(type="PromptTemplate", template="</E>{question}", ice_token="</E>"),
    )
    data["infer_cfg"] |= dict(
        ice_template=dict(type="PromptTemplate", template="{question} {answer}"),
        retriever=dict(type="FixKRetriever", fix_id_list=[0]),
    )
    Path("own.py").write_text(f"datasets = {[data]!r}")
    scores(path, "own.py", "--system", "S")
    assert prompts("own")[1] == [("system", "S"), ("user", "One? 4\nTwo?")]


def write_rows(name, *rows):
    benchmark_data.write_lines(Path(name), rows)


@pytest.mark.parametrize("as_messages", [False, True])
@pytest.mark.parametrize("flags", [[], ["--prompt", "{question}!"]])
def test_images_stand_at_their_marks(vision, engine, as_messages, flags):
    text = "A<image>B<image>C"
    asked = [dict(role="user", content=text)] if as_messages else text
    write_rows("mine.jsonl", dict(prompt=asked, images=[picture("red"), picture("blue")], answer=1))
    scores(vision, "mine.jsonl", *flags)
    assert sent(engine)[0].startswith("A<filename>B<filename>C")


def test_an_image_in_a_message_is_found_beside_the_file_and_a_change_is_stale(vision, engine):
    write_rows("data/mine.jsonl", dict(messages=ask("red.png"), answer=1))
    Path("data/red.png").write_bytes(png("red"))
    scores(vision, "data/mine.jsonl", "--system", "S")
    assert len(engine.requests[0].media.images) == 1
    scores(vision, "data/mine.jsonl", "--system", "S", "-r")
    Path("data/red.png").write_bytes(png("blue"))
    stale = fastvllm("eval", vision, "data/mine.jsonl", "--system", "S", "-r", "--debug")
    assert stale.exit_code == 1 and "images_digest changed" in stale.stderr


def test_a_template_fits_every_row_and_not_only_the_first(path):
    write_rows(
        "mine.jsonl",
        dict(question="Open?", answer="7", more=dict(topic="t")),
        dict(question="Pick?", A="neon", B="iron", answer="A", more=dict(hint="H")),
    )
    error = fastvllm("eval", path, "mine.jsonl", "--prompt", "{question}", "--dry-run").stderr
    assert "Put {choices} in it" in error
    scores(path, "mine.jsonl", "--prompt", "{question}|{choices}|{more.hint}|{more.topic}")
    assert prompts() == [[("user", "Open?|||t")], [("user", "Pick?|A) neon\nB) iron|H|")]]


def test_an_example_never_leaks_a_question_that_is_written_in_another_form(path):
    chat = [dict(role="system", content="S"), dict(role="user", content="Leak?")]
    write_rows("mine.jsonl", dict(messages=chat, answer="42"))
    Path("shots.csv").write_text("question,answer\nLeak?,42\nTwo?,2\n")
    scores(path, "mine.jsonl", "--examples", "shots.csv", "--prompt", "{question}")
    assert [text for _, text in prompts()[0]] == ["S", "Two?", "2", "Leak?"]


@pytest.mark.parametrize(
    ("template", "reply"),
    [('{question} Put the final answer after "####".', "#### 2"), ("#### Task\n{question}", "2")],
)
def test_an_example_answers_in_the_form_that_verl_asks_for(path, template, reply):
    Path("shots.csv").write_text("question,answer\nTwo?,2\n")
    scores(path, "mine.csv", "--examples", "shots.csv", "--prompt", template)
    assert prompts()[0][1] == ("assistant", reply)


def test_the_same_words_about_another_image_are_an_example(vision, engine):
    red, blue = (dict(question="Colour?", image=picture(c), answer=c) for c in ("red", "blue"))
    write_rows("mine.jsonl", red), write_rows("shots.jsonl", red, blue)
    scores(vision, "mine.jsonl", "--examples", "shots.jsonl", "--prompt", "{question}")
    assert sent(engine)[0].startswith("<filename>Colour?blue<filename>Colour?<")


def test_evaluate_takes_the_same_options(path, engine, evaluating_here):
    server = FakeServer(engine.script, path)
    options = dict(system="S", prompt="Q: {question}", stop="4}", presence_penalty=0.5)
    result = evaluate(path, "mine.csv", server=server.url, **options)
    server.stop()
    assert (result.samples[1].prompt, result.samples[1].output) == ("S\nQ: Agent?", "\\boxed{20")
