"""`fastvllm report`: the tables of runs, their page, and their samples for scripts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import click
import msgspec

from opencompass_fastvllm.cli.run import sandbox_option
from opencompass_fastvllm.cli.streams import all_output_to_stderr
from opencompass_fastvllm.errors import StorageError
from opencompass_fastvllm.replicas.imports import without_collecting
from opencompass_fastvllm.reporting.diagnosis import diagnose
from opencompass_fastvllm.reporting.model_results import ModelResults
from opencompass_fastvllm.reporting.page import render_page
from opencompass_fastvllm.reporting.repeat_table import format_repeats
from opencompass_fastvllm.reporting.sample_table import as_json, write_csv
from opencompass_fastvllm.reporting.score_table import format_scores
from opencompass_fastvllm.reporting.table import format_table
from opencompass_fastvllm.reporting.table_formats import FORMATS, as_plain_text
from opencompass_fastvllm.results.model_table import model_table
from opencompass_fastvllm.results.scores import scores_of
from opencompass_fastvllm.storage.run_folder import page_for
from opencompass_fastvllm.workflows.report import blaming_damage, load_runs

FILE = click.Path(dir_okay=False, path_type=Path)
NO_SCORE = (
    "No model here has a score yet. Give the folder of a whole run. If the run has stopped, add -r "
    "to its command to finish and score it."
)


@click.command()
@click.argument(
    "runs", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path), metavar="RUN..."
)
@click.option(
    "--table",
    "table_format",
    type=click.Choice(list(FORMATS)),
    help="Print only the table of models by benchmarks. The page is then written only with -o.",
)
@click.option(
    "-o",
    "--output",
    type=FILE,
    help="Where the page goes.  [default: RUN/fastvllm/report.html]",
)
@click.option("--csv", "csv_file", type=FILE, help="Also write every sample to this file.")
@click.option(
    "--json",
    "wants_json",
    is_flag=True,
    help="Print the scores and every sample as JSON. The page is then written only with -o.",
)
@sandbox_option
def report(
    runs: Sequence[Path],
    table_format: str | None,
    output: Path | None,
    csv_file: Path | None,
    wants_json: bool,
) -> None:
    """Print the scores of runs, and write them and their samples as one HTML page.

    Several models get one table. A run may be stopped or still going. Its whole repeats are then
    scored with its own config. The exit code is 1 if there is no score yet.

    RUN is a folder such as outputs/eval/20260101_120000. Given a folder of runs, the table has
    them all, and everything else is of the newest.

    \b
      fastvllm report outputs/eval --table latex > scores.tex
    """
    if table_format and wants_json:
        raise click.UsageError("--table and --json both print. Drop one: the JSON has the table.")
    is_for_scripts = bool(table_format or wants_json)
    with all_output_to_stderr() if is_for_scripts else nullcontext():
        with without_collecting():  # the samples are many small objects, and all stay alive
            models, rows, older_runs = load_runs(runs)
        with blaming_damage(*runs):
            has_score = any(
                score.score is not None for results in rows.values() for score in scores_of(results)
            )
            if table_format and not has_score:
                raise StorageError(NO_SCORE)
            table = model_table(rows)
            if not is_for_scripts:
                if len(rows) > 1 or older_runs:
                    click.echo(f"{as_plain_text(table)}\n")
                _print(models)
                output = output or _usual_page(models)
            page = render_page(models, table) if output else ""
        if older_runs and (output or csv_file or wants_json):
            click.echo(
                "The table has every run, and the rest is of a folder's newest. For the samples "
                "of the others, name them too, as in FOLDER/*."
            )
        if csv_file:
            with _writing(csv_file, "--csv"):
                write_csv(models, csv_file)
        if output:
            with _writing(output, "-o"):
                output.write_text(page, encoding="utf-8", errors="replace")
    if is_for_scripts:
        click.echo(FORMATS[table_format](table) if table_format else as_json(models, table))
    if not has_score:  # last, since the diagnosis and the samples may show why
        raise StorageError(NO_SCORE)


def _usual_page(models: Sequence[ModelResults]) -> Path:
    """Choose the page's file. A run's own page never gets another run's samples."""
    page, *others = dict.fromkeys(page_for(model.path) for model in models)
    with suppress(OSError):  # writing the page says what is wrong
        page.parent.mkdir(exist_ok=True)  # another model class makes none
    return page.with_stem("runs") if others else page


def _print(models: Sequence[ModelResults]) -> None:
    for model in models:
        if model.path.exists():
            named = msgspec.structs.replace(model.report, model=model.name)
            click.echo(format_table(named, named.datasets))
        else:
            click.echo(f"{model.name}: it has written no report, so has no timings.")
        if model.scores:
            click.echo(f"\n{format_scores(model.scores)}")
        if model.repeats:
            click.echo(f"\n{format_repeats(model.repeats)}")
        findings = diagnose(model.report, model.results)
        click.echo("".join(f"\n{each.finding}\nNext: {each.advice}\n" for each in findings))


@contextmanager
def _writing(file: Path, flag: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"Cannot write {file}: {error.strerror}. Choose a file with {flag}."
        ) from None
    click.echo(f"Wrote {file}")
