"""Reports as one HTML page, with their samples in it and nothing to fetch."""

import math
import time
from collections.abc import Sequence
from typing import Any

from opencompass_fastvllm.planning.words import duration
from opencompass_fastvllm.reporting import repeat_table
from opencompass_fastvllm.reporting.diagnosis import diagnose
from opencompass_fastvllm.reporting.limit_plot import limit_plot
from opencompass_fastvllm.reporting.model_results import ModelResults
from opencompass_fastvllm.reporting.score_table import HEADINGS, cells, score_notes
from opencompass_fastvllm.reporting.table import speed_notes
from opencompass_fastvllm.reporting.table_words import legend, shown_rows, unlike_notes
from opencompass_fastvllm.reporting.viewer.document import render
from opencompass_fastvllm.reporting.viewer.packing import Group, pack
from opencompass_fastvllm.results.model_table import ModelTable
from opencompass_fastvllm.storage.report import Point

CHARTS = {"tokens_per_second": "Tokens/s", "running": "Running samples", "kv_use": "KV use"}
# A running task rewrites its report every 30 s.
ABANDONED_SECONDS = 300
UNFINISHED = (
    "These are the outputs that have finished so far, which tend to be the short ones. "
    "Only whole repeats are graded."
)


def chart(timelines: Sequence[Sequence[Point]], key: str) -> dict[str, Any] | None:
    """Lay out one line for each task, in a box of 100 by 100."""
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


def render_page(models: Sequence[ModelResults], table: ModelTable) -> str:
    return render(
        "page.html",
        pack(_groups(models)),
        sections=list(map(_section, models)),
        comparison=_comparison(table, models) if len(table.models) > 1 else None,
        speed_notes=speed_notes,
        duration=duration,
        headings=HEADINGS,
        repeat_headings=repeat_table.HEADINGS,
    )


def _comparison(table: ModelTable, models: Sequence[ModelResults]) -> dict[str, Any]:
    # A row may stand for several runs of a model, or for an older run, which has no section.
    sections = {id(each): n for n, model in enumerate(models, 1) for each in model.results}
    links = [sections.get(id(results[-1])) for results in table.models.values()]
    return {
        "headings": [column.name for column in table.columns],
        "rows": list(zip(shown_rows(table), links, strict=True)),
        "legend": legend(table, "Bold"),
        "notes": list(unlike_notes(table)),
    }


def _groups(models: Sequence[ModelResults]) -> list[Group]:
    shown = [model for model in models if any(result.samples for result in model.results)]
    return [
        Group(
            f"{result.name} (unfinished)" if result.unfinished else result.name,
            [(samples,) for samples in result.questions.values()],
            UNFINISHED if result.unfinished else "",
            model=model.name,
            unfinished=result.unfinished,
        )
        for model in shown
        for result in model.results
    ]


def _section(model: ModelResults) -> dict[str, Any]:
    report = model.report
    timelines = [task.timeline for task in report.latest_tasks]
    state = ""
    if any(entry.state == "running" for entry in report.datasets.values()):
        age = time.time() - model.path.stat().st_mtime
        state = "In progress" if age < ABANDONED_SECONDS else "Stopped before it finished"
        state += f"; last written {duration(max(0, age))} before this page."
    return {
        "name": model.name,
        "report": report,
        "state": state,
        "scores": list(map(cells, model.scores)),
        "score_notes": score_notes(model.scores),
        "repeats": list(map(repeat_table.cells, model.repeats)),
        "repeat_notes": repeat_table.notes(model.repeats),
        "limits": list(filter(None, map(limit_plot, model.results))),
        "findings": diagnose(report, model.results),
        "charts": list(filter(None, (chart(timelines, key) for key in CHARTS))),
        "tasks": report.latest_tasks,
    }
