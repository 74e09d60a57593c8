import json
import shutil
from pathlib import Path

import pytest

from opencompass_fastvllm.errors import StorageError
from opencompass_fastvllm.pool.source import Source
from opencompass_fastvllm.pool.status import ReplicaStatus, Status
from opencompass_fastvllm.progress.display import Progress, tokens_left
from opencompass_fastvllm.progress.monitor import task_entry
from opencompass_fastvllm.progress.tally import Tally
from opencompass_fastvllm.reporting.table import format_table
from opencompass_fastvllm.storage.report import update_report
from opencompass_fastvllm.traces.outcome import Outcome

FIXTURE = Path(__file__).parents[1] / "fixtures" / "report-1.json"


def status(tokens=0, samples=0):
    replica = ReplicaStatus("replica-0", True, samples, tokens, 3, 1000, 10, 5.0)
    return Status((replica,), context_length=4096, startup_seconds=5.0, generation_seconds=2.0)


def add(folder, invocation, name, samples):
    tally = Tally(Source(name), state="complete", total=samples, generated=samples)
    for _ in range(samples):
        tally.add("0", Outcome("text", "stop", 10))
    task = task_entry(invocation, status(samples=samples), {}, [])
    return update_report(folder, "m", name, task, {name: tally.entry()})


def test_tasks_of_one_command_add_up_and_earlier_commands_count_as_resumed(tmp_path):
    add(tmp_path, "first", "a", 5)
    add(tmp_path, "second", "b_0", 2)
    report = add(tmp_path, "second", "b_1", 1)
    assert (report.generated_samples, report.resumed_samples) == (3, 5)
    assert [replica.samples for replica in report.replicas] == [2, 1]


def test_format_1_opens_whole_and_can_be_added_to(tmp_path):
    shutil.copy(FIXTURE, tmp_path / "report.json")
    report = add(tmp_path, "later", "other", 1)
    old, new = (json.loads(file.read_bytes()) for file in (FIXTURE, tmp_path / "report.json"))
    assert old["datasets"]["arithmetic"].items() <= new["datasets"]["arithmetic"].items()
    assert old["tasks"].items() <= new["tasks"].items()
    assert "length 2, stop 18" in format_table(report, ["arithmetic"])


def test_a_damaged_report_is_kept_aside_and_begun_again(tmp_path, logged):
    (tmp_path / "report.json").write_bytes(bytes(99))
    add(tmp_path, "now", "a", 1)
    assert json.loads((tmp_path / "report.json").read_bytes())["invocation"] == "now"
    assert (tmp_path / "report.damaged").read_bytes() == bytes(99) and "report.json" in logged[0]


def test_a_newer_report_is_left_alone(tmp_path):
    (tmp_path / "report.json").write_text('{"format_version": 99}')
    with pytest.raises(StorageError, match="format 99"):
        add(tmp_path, "now", "a", 1)
    assert (tmp_path / "report.json").read_text() == '{"format_version": 99}'


def test_a_log_gets_a_line_every_30_s_that_counts_unfinished_tokens(logged):
    tally = Tally(Source("data", output_limit=1000), total=10)
    progress = Progress(now=0)
    for second in range(1, 62):
        tally.source.tokens = 100 * second
        progress.show(second, status(tokens=100 * second), [tally])
    assert logged == [
        "0/10 done, 3 running, 7 waiting, 100 tokens/s, up to 0:01:10 left",
        "0/10 done, 3 running, 7 waiting, 100 tokens/s, up to 0:00:40 left",
    ]


def test_a_terminal_gets_a_bar(capsys, monkeypatch, logged):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    progress = Progress(now=0)
    progress.show(40, status(), [Tally(Source("data"), total=10, generated=4)])
    progress.close()
    assert "4/10 done, 3 running, 3 waiting" in capsys.readouterr().err
    assert not logged


def test_the_time_left_after_a_resume_counts_what_was_done_before():
    tally = Tally(Source("data", output_limit=4000), total=10, resumed=8, inherited_tokens=200)
    for _ in range(8):
        tally.add("0", Outcome("text", "stop", 100))
    assert tokens_left(tally, 4096) == 2 * (800 + 200) / 8
