"""Built-in benchmarks through OpenCompass's real loaders, on made-up rows in their layouts."""

from pathlib import Path
from types import SimpleNamespace

import datasets
import pandas
import pytest

from opencompass_fastvllm.tasks.benchmarks import BENCHMARKS, most_like
from opencompass_fastvllm.workflows.config.benchmarks import benchmark_datasets
from tests.support.benchmark_data import write_lines
from tests.support.commands import fastvllm
from tests.support.judge_server import JudgeServer
from tests.support.pictures import picture
from tests.workflows.test_eval import scores


@pytest.fixture(autouse=True)
def local_data(tmp_path, monkeypatch):
    """`datasets` takes a folder with a dataset's name in place of the hub's copy."""
    monkeypatch.setenv("COMPASS_DATA_CACHE", str(Path.cwd()))
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "hf")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)


def says(engine, text):
    engine.answer = lambda _: engine.tokenizer.encode(text)


def sent(engine):
    return [engine.tokenizer.decode(list(request.tokens)) for request in engine.requests]


def test_each_benchmarks_datasets_are_counted_and_known_by_name():
    for benchmark in BENCHMARKS:
        found = benchmark_datasets(benchmark.name)
        assert [most_like(each["abbr"]) for each in found] == [benchmark] * benchmark.datasets
        assert "max_out_len" not in str(found)
    assert most_like("athletes") is None


@pytest.mark.parametrize(
    ("name", "header", "file", "splits"),
    [
        ("ceval", "id,question", "ceval/formal_ceval/{0}/{1}_{0}.csv", ["dev", "val", "test"]),
        ("cmmlu", ",Question", "cmmlu/{0}/{1}.csv", ["dev", "test"]),
    ],
)
def test_chinese_exams_are_graded_by_their_conclusion(
    path, engine, monkeypatch, name, header, file, splits
):
    subjects = benchmark_datasets(name)[:2]  # all of them take a minute
    for subject in subjects:
        for split in splits:
            table = Path("data", file.format(split, subject["name"]))
            table.parent.mkdir(parents=True, exist_ok=True)
            table.write_text(f"{header},A,B,C,D,answer\n0,甲?,p,q,r,s,D\n1,乙?,p,q,r,s,B\n")
    monkeypatch.setattr(
        "opencompass_fastvllm.workflows.evaluation.datasets.benchmark_datasets", lambda _: subjects
    )
    says(engine, "A项错误，C项错误，故选D")
    assert [row["score"] for row in scores(path, name).values()] == [50, 50]
    assert len(sent(engine)) == 4 and not any("{" in prompt for prompt in sent(engine))


def test_hmmt2025_and_the_two_that_need_a_judge(path, engine):
    golds = ["204", "two hundred and four or so", "5"]
    rows = [dict(problem=f"H{n}?", answer=gold) for n, gold in enumerate(golds[::2])]
    write_lines(Path("MathArena/hmmt_feb_2025/train.jsonl"), rows)
    rows = [dict(question=f"L{n}?", answer=gold, image="") for n, gold in enumerate(golds)]
    pictured = dict(question="Pictured?", answer="204", image="data:,")
    write_lines(Path("cais/hle/test.jsonl"), [*rows, pictured])
    rows = [dict(question=[dict(role="user", content=f"I{g[0]}?")], answer=[g]) for g in golds]
    write_lines(Path("data/imo-bench-answerbench.jsonl"), rows)
    says(engine, r"\boxed{204}")

    assert "hle needs a judge" in fastvllm("eval", path, "hle").output
    assert scores(path, "hmmt2025")["hmmt2025"]["score"] == 50
    with JudgeServer() as judge:
        judge.reply = lambda text: "A" if "or so" in text else "B"
        found = scores(path, "hle", "imo-answerbench", "--judge-server", judge.url)
        judge.shutdown()
    assert {name: row["score"] for name, row in found.items()} == dict.fromkeys(
        ["hle", "imo-answerbench"], 66.67
    )
    assert not any("Pictured" in prompt for prompt in sent(engine))
    assert any("I5?" in prompt for prompt in sent(engine))


def write_ifbench(*rules):
    rows = [dict(key="1", prompt=r, instruction_id_list=[r], kwargs=[{"N": None}]) for r in rules]
    write_lines(Path("data/IFBench/IFBench_test.jsonl"), rows)


def test_ifbench_gives_the_loose_score_by_prompt(path, engine):
    write_ifbench("format:no_whitespace", "format:parentheses")
    says(engine, "Sure, here it is:\nUnbroken")  # which passes only without its first line
    [row] = scores(path, "ifbench").values()
    assert (row["metric"], row["score"]) == ("accuracy", 50) and row["low"] < 50 < row["high"]


def test_ifbench_names_a_missing_package_before_it_generates(path, engine, monkeypatch):
    monkeypatch.setattr("opencompass.datasets.IFBench.instructions.syllapy", None)
    write_ifbench("format:no_whitespace", "words:odd_even_syllables")
    assert "pip install emoji syllapy" in fastvllm("eval", path, "ifbench", "--debug").output
    assert not engine.requests


def test_mmmu_pro_sends_images_and_reads_letters(vision, engine, monkeypatch):
    """OpenCompass's loader is real. VLMEvalKit, behind it, is a stand-in."""
    kit = SimpleNamespace(
        data=pandas.DataFrame(dict(index=[0, 1, 2], answer=["J", "B", "C"])),
        build_prompt=lambda row: [
            dict(type="image", value=picture("red")),
            dict(type="text", value=f"Question {row['index']}"),
        ],
    )
    monkeypatch.setattr(
        "opencompass.datasets.vlmevalkit.dataset.build_vlmeval_dataset", lambda *_: kit
    )
    says(engine, "J. a red square")
    flags = ["--limit", "2", "--repeats", "2", "--temperature", "1"]
    [row] = scores(vision, "mmmu-pro", *flags).values()
    assert (row["score"], row["questions"], row["repeats"]) == (50, 2, 2)
    assert [len(request.media.images) for request in engine.requests] == [1] * 4

    Path("shots.csv").write_text(f"question,image,answer\nWhich?,{picture('blue')},7\n")
    scores(
        vision, "mmmu-pro", "--limit", "1", "--prompt", "Q: {question}", "--examples", "shots.csv"
    )
    sent = engine.tokenizer.decode(list(engine.requests[-1].tokens))
    assert sent.startswith("<filename>Q: Which?") and "<filename>Q: Question 0<|im_start|>" in sent
