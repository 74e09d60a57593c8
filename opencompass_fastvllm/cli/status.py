"""`fastvllm status`: a run's progress, from any machine that sees its folder."""

import time
from collections.abc import Iterator
from pathlib import Path

import click
import msgspec

from opencompass_fastvllm.planning.words import duration
from opencompass_fastvllm.progress.run_status import ModelStatus, RunStatus, find_run, read_status
from opencompass_fastvllm.reporting.table import as_text

RESUME = "To resume it, repeat its command, with -r unless it is a sweep."
STATES = {
    "running": "is running on {hosts}. Its last heartbeat was {age} ago.",
    "finished": "finished {age} ago.",
    "stopped": f"was stopped {{age}} ago. {RESUME}",
    "failed": f"failed {{age}} ago. {RESUME}",
    "dead": f"is dead or suspended: its heartbeat on {{hosts}} ceased {{age}} ago. {RESUME}",
    "unknown": "has written no heartbeat, so whether it is alive is unknown.",
}
HEADINGS = ("dataset", "state", "done", "cut", "looping")


@click.command()
@click.argument("run", default="outputs", type=click.Path(file_okay=False, path_type=Path))
@click.option("--json", "wants_json", is_flag=True, help="Print the same as JSON.")
def status(run: Path, wants_json: bool) -> None:
    """Show how far a run has come, and whether it is still alive.

    RUN is a run's folder, or a folder of runs, of which the one that was written last is shown.
    The default is outputs. Any machine that shares the folder will do.
    """
    found = read_status(find_run(run))
    if wants_json:
        click.echo(msgspec.json.format(msgspec.json.encode(found)))
    else:
        click.echo("\n\n".join(_paragraphs(found)))


def _paragraphs(found: RunStatus) -> Iterator[str]:
    age = duration(found.seconds_since_heartbeat or 0)
    yield f"{found.run} {STATES[found.state].format(hosts=', '.join(found.hosts), age=age)}"
    if found.alive and not any(model.generating for model in found.models):
        yield "No task reports any generation: the run is starting a model, scoring, or waiting."
    for model in found.models:
        rows = (
            [name, each.state, f"{each.done}/{each.samples}", str(each.cut), str(each.looping)]
            for name, each in model.datasets.items()
        )
        table = as_text(HEADINGS, rows, left=("dataset", "state")) if model.datasets else ""
        yield f"{model.model}{_pace(model)}\n{table}".rstrip()
    if found.models_not_begun:
        yield f"Not begun: {', '.join(found.models_not_begun)}"
    if warning := found.last_warning:
        yield f"Last warning, {duration(max(0, time.time() - warning.time))} ago: {warning.message}"


def _pace(model: ModelStatus) -> str:
    if not model.generating:
        return ""
    if model.tokens_per_second is None:
        return ": starting the engine"
    left = "time left unknown"
    if model.seconds_left is not None:
        bound = "up to" if model.seconds_left_is_upper_bound else "about"
        left = f"{bound} {duration(model.seconds_left)} left"
    return f": {model.tokens_per_second:,.0f} tokens/s, {left}"
