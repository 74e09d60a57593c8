"""`fastvllm report`: a run's tables, its page, and its samples for scripts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import click
from jinja2 import UndefinedError

from opencompass_fastvllm.cli.run import sandbox_option
from opencompass_fastvllm.cli.streams import all_output_to_stderr
from opencompass_fastvllm.errors import StorageError
from opencompass_fastvllm.reporting.diagnosis import diagnose
from opencompass_fastvllm.reporting.model_results import ModelResults
from opencompass_fastvllm.reporting.page import render_page
from opencompass_fastvllm.reporting.repeat_table import format_repeats
from opencompass_fastvllm.reporting.sample_table import as_json, write_csv
from opencompass_fastvllm.reporting.score_table import format_scores
from opencompass_fastvllm.reporting.table import format_table
from opencompass_fastvllm.storage.run_folder import page_for
from opencompass_fastvllm.workflows.report import load_models

FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("run_dir", type=click.Path(exists=True, path_type=Path))
@click.option(
    "-o",
    "--output",
    type=FILE,
    help="Where the page goes.  [default: RUN_DIR/fastvllm/report.html]",
)
@click.option("--csv", "csv_file", type=FILE, help="Also write every sample to this file.")
@click.option(
    "--json",
    "wants_json",
    is_flag=True,
    help="Print the scores and every sample as JSON. The page is then written only with -o.",
)
@sandbox_option
def report(run_dir: Path, output: Path | None, csv_file: Path | None, wants_json: bool) -> None:
    """Print a run's scores and report, and write them and its samples as one HTML page.

    The run may be stopped or still going. Its whole repeats are then scored with its own config.

    RUN_DIR is a folder such as outputs/default/20260101_120000. Given its parent, the newest
    run there is used.
    """
    with all_output_to_stderr() if wants_json else nullcontext():
        with _blaming_damage(run_dir):
            models = load_models(run_dir)
            if not wants_json:
                _print(models)
                output = output or page_for(models[0].path)
            page = render_page(models) if output else ""
        if csv_file:
            with _writing(csv_file, "--csv"):
                write_csv(models, csv_file)
        if output:
            with _writing(output, "-o"):
                output.write_text(page, encoding="utf-8", errors="replace")
    if wants_json:
        click.echo(as_json(models))


def _print(models: Sequence[ModelResults]) -> None:
    for model in models:
        if model.path.exists():
            click.echo(format_table(model.report, model.report.datasets))
        else:
            click.echo(f"{model.report.model}: it has written no report, so has no timings.")
        if model.scores:
            click.echo(f"\n{format_scores(model.scores)}")
        if model.repeats:
            click.echo(f"\n{format_repeats(model.repeats)}")
        findings = diagnose(model.report)
        click.echo("".join(f"\n{each.finding}\nNext: {each.advice}\n" for each in findings))


@contextmanager
def _blaming_damage(run_dir: Path) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, ZeroDivisionError, UndefinedError) as error:
        raise StorageError(f"A report in {run_dir} is damaged ({error!r}).") from error


@contextmanager
def _writing(file: Path, flag: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"Cannot write {file}: {error.strerror}. Choose a file with {flag}."
        ) from None
    click.echo(f"Wrote {file}")
