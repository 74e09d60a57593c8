"""Runs that end without warning, and are resumed."""

import shutil
from pathlib import Path

import pytest

from opencompass_fastvllm.plugin import inferencers
from opencompass_fastvllm.progress.monitor import Monitor
from tests.plugin.test_runs import SAMPLED, saying
from tests.support import runs
from tests.support.commands import run

COUNTS = ("state", "samples", "finish_reasons", "output_tokens", "prompt_tokens", "cut")


@pytest.mark.parametrize("has_report", [True, False])
def test_a_kill_just_after_one_of_two_datasets_ends(path, engine, monkeypatch, has_report):
    models, datasets = [runs.model(path)], [saying(1, 99, abbr="short"), saying(3, abbr="long")]
    declare, save = Monitor.begin, inferencers.Takeover.save

    def begin_and_report(monitor, tally):
        declare(monitor, tally)
        if has_report:
            monitor._write()

    def save_and_copy(takeover, rows):
        """Copy the folder as a kill would leave it, when the first predictions are saved."""
        save(takeover, rows)
        if takeover.run.placement.dataset == "short":
            shutil.copytree(runs.RUN_DIR, "killed", ignore=shutil.ignore_patterns("long.*", ".*"))

    with monkeypatch.context() as patch:
        patch.setattr(Monitor, "begin", begin_and_report)
        patch.setattr(inferencers.Takeover, "save", save_and_copy)
        run(models, datasets, "--debug", "-m", "infer")
    truth = runs.report()["datasets"]
    shutil.rmtree(runs.RUN_DIR)
    Path("killed").rename(runs.RUN_DIR)
    if not has_report:
        (runs.RUN_DIR / "fastvllm/m/report.json").unlink(missing_ok=True)

    result = run(models, datasets, "--debug")
    rows = [line.split() for line in result.stdout.splitlines()]
    assert [row[0] for row in rows if row[1:3] == ["accuracy", "0.0"]] == ["short", "long"]
    assert result.exit_code == 0 and len(engine.requests) == 4  # only `long` is generated again
    for name, entry in truth.items():
        resumed = runs.report()["datasets"][name]
        assert [resumed[key] for key in COUNTS] == [entry[key] for key in COUNTS]


def test_datasets_of_one_name_in_two_folders_get_different_seeds(path, engine):
    datasets = [saying(1, 2) | dict(abbr=f"run{number}/aime") for number in (0, 1)]
    runs.opencompass([runs.model(path, **SAMPLED)], datasets)
    assert len({request.sampling["seed"] for request in engine.requests}) == 4
