"""`fastvllm compare`: whether two scores really differ."""

import json
import math
from pathlib import Path

import click

from opencompass_fastvllm.cli.score import json_option
from opencompass_fastvllm.files import write_text
from opencompass_fastvllm.reporting.compare_table import format_comparisons
from opencompass_fastvllm.reporting.viewer import comparison_page
from opencompass_fastvllm.results.compare import comparisons_of
from opencompass_fastvllm.results.gates import require_no_loss
from opencompass_fastvllm.workflows.compare import pair


@click.command()
@click.argument("a")
@click.argument("b", required=False)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write an HTML page, with the flipped questions side by side.",
)
@click.option(
    "--fail-if-worse",
    type=float,
    metavar="POINTS",
    help="Exit with 3 if an interval shows that B lost more than this, or a score is missing.",
)
@json_option
def compare(
    a: str, b: str | None, output: Path | None, fail_if_worse: float | None, json_wanted: bool
) -> None:
    """Say whether B is better than A, question by question.

    Each is a run's folder, RUN:MODEL, or any file that `fastvllm score` reads. A run of two
    models needs no B.

    \b
      fastvllm compare outputs/eval/20260101_120000 outputs/eval/20260102_090000
      fastvllm compare RUN:qwq-32b RUN:qwq-32b-fp8
    """
    if fail_if_worse is not None and not 0 <= fail_if_worse < math.inf:
        raise click.UsageError("--fail-if-worse takes the points that B may lose, such as 0 or 2.")
    pairing = pair(a, b)
    found = comparisons_of(pairing.pairs)
    text = format_comparisons(pairing.a, pairing.b, found, pairing.notes)
    as_json = {"comparisons": [row.as_json() for row in found], "notes": pairing.notes}
    click.echo(json.dumps(as_json, indent=2) if json_wanted else text)
    if output:
        page = comparison_page(pairing.a, pairing.b, pairing.pairs, found, pairing.notes)
        write_text(output, page)
        click.echo(f"Wrote {output}", err=True)
    if fail_if_worse is not None:
        require_no_loss(fail_if_worse, found, pairing.unchecked)
