import csv
import io
import json
import re
import shutil
from pathlib import Path

import pytest

from tests.cli.test_report import tags
from tests.support import runs
from tests.support.commands import fastvllm, run


@pytest.fixture
def run_as(path, engine):
    rows = [dict(question=f"say {n}", answer=engine.text(n)) for n in range(1, 21)]
    exact = dict(eval_cfg=dict(evaluator=dict(type="AccwithDetailsEvaluator")))
    datasets = dict(all=rows, few=rows[:10])

    def make(folder, names=("all", "few"), **options):
        chosen = [runs.dataset(name, datasets[name]) | exact for name in names]
        run([runs.model(path, **options)], chosen, "--debug")
        Path(folder).parent.mkdir(parents=True, exist_ok=True)
        return runs.RUN_DIR.rename(folder)

    return make


def rows_of(*words):
    said = fastvllm("report", *words, "--table", "csv").stdout
    return {row["model"]: row for row in csv.DictReader(io.StringIO(said))}


def test_runs_or_their_parent_give_one_table(run_as):
    first, second = run_as("runs/1"), run_as("runs/2", max_out_len=8)
    Path("runs/3").mkdir()
    rows = rows_of(first, second)
    assert (
        rows == rows_of("runs") == rows_of(*sorted(Path("runs").iterdir()), first) == rows_of(".")
    )
    keys = ("all", "few", "average", "all standing", "few standing", "average differs_in")
    assert {model: [row[key] for key in keys] for model, row in rows.items()} == {
        "m (1)": ["100.0", "100.0", "100.0", "best", "best", ""],
        "m (2)": ["40.0", "80.0", "60.0", "worse", "tied", "the output limit"],
    }
    assert not list(Path("runs").rglob("*.html"))

    said = fastvllm("report", first, second).stdout
    assert "Not run alike on all, few: the output limit: 64 for m (1); 8 for m (2)." in said
    page = (first / "fastvllm/runs.html").read_text()
    assert next(it for tag, it in tags(page) if tag == "table") == {"id": "models"}

    # A script that gives the parent still gets the newest run's samples.
    found = json.loads(fastvllm("report", "runs", "--json").stdout)
    assert [(row["model"], row["score"]) for row in found["scores"]] == [("m", 40), ("m", 80)]
    assert len(found["samples"]) == 30 and len(found["table"]) == 6

    (first / "fastvllm/m/report.json").write_text("{")
    assert list(rows_of("runs")) == ["m"]
    assert "is not a report" in fastvllm("report", first, second).stderr


def test_one_models_runs_share_a_row_and_another_class_gets_one(run_as):
    run_as("runs/1", ["all"])
    stock = Path(shutil.copytree(run_as("runs/2", ["few"]), "stock"))
    assert [(name, row["average"]) for name, row in rows_of("runs").items()] == [("m", "100.0")]

    shutil.rmtree(stock / "fastvllm")
    (stock / "predictions/m/few.origin").unlink()
    rows = rows_of("runs/2", stock)
    assert [row["few"] for row in rows.values()] == ["100.0", "100.0"]
    assert rows["m (stock)"]["few differs_in"] == "the record of settings"
    assert "Wrote stock/fastvllm/report.html" in fastvllm("report", stock).stdout


def test_questions_pair_under_another_prompt(path, engine):
    Path("sums.csv").write_text("question,answer\n" + "".join(f"Q{n}?,{n}\n" for n in range(100)))

    def answer(prompt):
        number = int(re.search(r"Q(\d+)", prompt)[1])
        is_right = number < (60 if "Be brief" in prompt else 50)
        return engine.tokenizer.encode(rf"\boxed{{{number if is_right else -1}}}")

    engine.answer = answer
    for folder, *flags in (["plain"], ["brief", "--system", "Be brief."]):
        fastvllm("eval", path, "sums.csv", "--debug", "-w", folder, *flags)
    plain, brief = rows_of("plain", "brief").values()
    assert float(plain["sums high"]) > float(brief["sums low"])
    assert (plain["sums"], brief["sums"], plain["sums standing"]) == ("50.0", "60.0", "worse")
    assert "the questions" in plain["sums differs_in"]
