import json
from html.parser import HTMLParser
from pathlib import Path

import pytest
from click.testing import CliRunner

from opencompass_fastvllm.cli.main import main
from opencompass_fastvllm.pool.status import ReplicaStatus, Status
from opencompass_fastvllm.progress.timeline import MOST_POINTS, Timeline
from opencompass_fastvllm.reporting.diagnosis import diagnose
from opencompass_fastvllm.storage.report import read_report
from tests.progress.test_report import FIXTURE

MARKUP = '</pre><script>alert(1)</script><img src="x">'


def tags(page):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(page)
    return found


def test_a_run_in_progress_gives_one_page_in_which_model_output_stays_text():
    report = json.loads(FIXTURE.read_bytes())
    entry = report["datasets"]["arithmetic"]
    entry["state"], entry["cut_samples"][0]["ending"] = "running", MARKUP
    file = Path("outputs/20260101/fastvllm/m/report.json")
    file.parent.mkdir(parents=True)
    file.write_text(json.dumps(report))
    Path("outputs/20260102").mkdir()

    result = CliRunner().invoke(main, ["report", "outputs"])
    assert "length 2, stop 18" in result.stdout and "Next: " in result.stdout
    page = Path("outputs/20260101/fastvllm/report.html").read_text()
    assert "In progress" in page and "&lt;script&gt;" in page
    assert [tag for tag, _ in tags(page)].count("polyline") == 3
    addresses = [it[key] for _, it in tags(page) for key in ("src", "href") if key in it]
    assert all(address.startswith("#") for address in addresses)
    assert [it for tag, it in tags(page) if tag == "script" and "type" not in it] == [{}]


@pytest.mark.parametrize(("content", "message"), [(None, "holds no"), ("{", "is not a report")])
def test_a_folder_without_a_report_is_named(content, message):
    Path("run/fastvllm/m").mkdir(parents=True)
    if content:
        Path("run/fastvllm/m/report.json").write_text(content)
    result = CliRunner().invoke(main, ["report", "run"])
    assert result.exit_code == 1 and message in result.stderr


@pytest.mark.parametrize(
    ("running", "kv_used", "expected"),
    [
        (lambda second: 6, 950, "KV cache was the limit"),
        (lambda second: 200 if second < 900 else 3, 100, "longest outputs were the limit"),
        (lambda second: 200, 100, "kept busy"),
    ],
)
def test_the_diagnosis_follows_the_timeline(running, kv_used, expected):
    timeline = Timeline()
    for second in range(1, 3000):
        replica = ReplicaStatus("r", True, 0, 50 * second, running(second), 1000, kv_used, 1.0)
        timeline.add(Status((replica,), 4096, 1.0, second))
    points = timeline.points()
    assert len(points) <= MOST_POINTS and {point.tokens_per_second for point in points} == {50}

    report = read_report(FIXTURE)
    report.generation_seconds, report.latest_tasks[0].timeline = 3000, points
    assert expected in diagnose(report, [])[-1].finding
