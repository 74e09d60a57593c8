"""`fastvllm report`: a run's table, and its page."""

from pathlib import Path

import click
from jinja2 import UndefinedError

from opencompass_fastvllm.errors import StorageError
from opencompass_fastvllm.reporting.diagnosis import diagnose
from opencompass_fastvllm.reporting.page import render_page
from opencompass_fastvllm.reporting.score_table import format_scores
from opencompass_fastvllm.reporting.table import format_table
from opencompass_fastvllm.storage.report import Report, read_report
from opencompass_fastvllm.storage.run_folder import find_reports, page_for
from opencompass_fastvllm.workflows.scores_so_far import scores_so_far


@click.command()
@click.argument("run_dir", type=click.Path(exists=True, path_type=Path))
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where the page goes.  [default: RUN_DIR/fastvllm/report.html]",
)
def report(run_dir: Path, output: Path | None) -> None:
    """Print a run's scores and report, and write them as one HTML page.

    The run may be stopped or still going. Its whole repeats are then scored with its own config.

    RUN_DIR is a folder such as outputs/default/20260101_120000. Given its parent, the newest
    run there is used.
    """
    paths = find_reports(run_dir)
    reports = {path: read_report(path) for path in paths}
    try:
        page = _show(reports)
    except (LookupError, TypeError, ValueError, ZeroDivisionError, UndefinedError) as error:
        raise StorageError(f"A report in {run_dir} is damaged ({error!r}).") from error
    output = output or page_for(paths[0])
    try:
        output.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise StorageError(
            f"Cannot write {output}: {error.strerror}. Choose a file with -o."
        ) from None
    click.echo(f"Wrote {output}")


def _show(reports: dict[Path, Report]) -> str:
    """Prints them, and gives their page."""
    scores = {path: scores_so_far(path, found) for path, found in reports.items()}
    for path, found in reports.items():
        click.echo(format_table(found, found.datasets))
        if scores[path]:
            click.echo(f"\n{format_scores(scores[path])}")
        click.echo("".join(f"\n{it.finding}\nNext: {it.advice}\n" for it in diagnose(found)))
    return render_page(reports, scores)
