"""Reports as one HTML page, with no script and nothing to fetch."""

import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from opencompass_fastvllm.planning.words import duration
from opencompass_fastvllm.reporting.diagnosis import diagnose
from opencompass_fastvllm.reporting.score_table import HEADINGS, cells, score_notes
from opencompass_fastvllm.reporting.table import speed_notes
from opencompass_fastvllm.scoring.scores import Score
from opencompass_fastvllm.storage.report import Point, Report

CHARTS = {"tokens_per_second": "Tokens/s", "running": "Running samples", "kv_use": "KV use"}
# A running task rewrites its report every 30 s.
ABANDONED_SECONDS = 300


def chart(timelines: Sequence[Sequence[Point]], key: str) -> dict[str, Any] | None:
    """Lines in a box of 100 by 100, one for each task."""
    series = [
        [(point.seconds, value) for point in line if (value := getattr(point, key)) is not None]
        for line in timelines
    ]
    points = [point for line in series for point in line]
    if len(points) < 2:
        return None
    end = max(x for x, _ in points)
    top = 1.0 if key == "kv_use" else _round_up(max(y for _, y in points))
    return {
        "title": CHARTS[key],
        "top": "100%" if key == "kv_use" else f"{top:,.0f}",
        "end": duration(end),
        "lines": [
            " ".join(f"{100 * x / end:.2f},{100 - 100 * y / top:.2f}" for x, y in line)
            for line in series
        ],
    }


def _round_up(value: float) -> float:
    unit = 10.0 ** math.floor(math.log10(max(value, 1)))
    return max(1, math.ceil(value / unit)) * unit


def render_page(reports: Mapping[Path, Report], scores: Mapping[Path, Sequence[Score]]) -> str:
    sections = []
    for path, report in reports.items():
        timelines = [task.timeline for task in report.latest_tasks]
        age = time.time() - path.stat().st_mtime
        state = ""
        if any(entry.state == "running" for entry in report.datasets.values()):
            state = "In progress" if age < ABANDONED_SECONDS else "Stopped before it finished"
            state += f"; last written {duration(max(0, age))} before this page."
        sections.append(
            {
                "report": report,
                "state": state,
                "scores": list(map(cells, scores[path])),
                "score_notes": score_notes(scores[path]),
                "findings": diagnose(report),
                "charts": list(filter(None, (chart(timelines, key) for key in CHARTS))),
                "tasks": report.latest_tasks,
            }
        )
    # Escaping is what keeps a model's output from becoming markup.
    pages = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    return pages.get_template("page.html").render(
        speed_notes=speed_notes, sections=sections, duration=duration, headings=HEADINGS
    )
