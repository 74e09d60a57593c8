"""`fastvllm score`: existing predictions, graded as the recipes grade them."""

import json
from collections.abc import Sequence
from pathlib import Path

import click

from opencompass_fastvllm.reporting.score_table import format_scores
from opencompass_fastvllm.results.load_files import load_files
from opencompass_fastvllm.results.scores import Score, scores_of

json_option = click.option("--json", "json_wanted", is_flag=True, help="Print JSON.")


def scores_as_json(scores: Sequence[Score]) -> str:
    rows = [score.rounded()._asdict() for score in scores]
    for row in rows:
        if row["model"] is None:
            del row["model"]
    return json.dumps({"scores": rows}, indent=2)


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--thinking/--no-thinking",
    default=None,
    help="Whether the chat template opened the thinking, for rows with no record of their answer."
    "  [default: as the outputs show]",
)
@click.option("--strict", is_flag=True, help="Read only boxed answers, and labelled choices.")
@json_option
def score(files: tuple[Path, ...], thinking: bool | None, strict: bool, json_wanted: bool) -> None:
    """Score existing predictions, ours or OpenCompass's, by the answer after the thinking.

    Rows need `prediction` and `gold`. A gold may be a list of accepted answers. Letters are graded
    as choices, and anything else as mathematics or text. Files in one folder with the same
    prompts are averaged. Nothing is written.

    \b
      fastvllm score outputs/default/20260101_120000/predictions/qwq/*.json
    """
    scores = scores_of(load_files(files, thinking, strict))
    click.echo(scores_as_json(scores) if json_wanted else format_scores(scores))
