"""`fastvllm sweep`: scores many checkpoints into one table."""

from contextlib import ExitStack
from pathlib import Path

import click

from opencompass_fastvllm.cli.run import (
    limit_option,
    notify,
    preflight_option,
    require_opencompass,
    sandbox_option,
    thinking_option,
)
from opencompass_fastvllm.replicas.imports import without_collecting
from opencompass_fastvllm.reporting.score_table import require_grades
from opencompass_fastvllm.workflows.isolation import leaving_no_trace
from opencompass_fastvllm.workflows.sweep.finding import (
    as_they_appear,
    find_checkpoints,
)
from opencompass_fastvllm.workflows.sweep.output import format_sweep
from opencompass_fastvllm.workflows.sweep.trackers import TRACKERS, require_libraries


@click.command(context_settings={"allow_extra_args": True})
@click.argument("config")
@click.option("--checkpoints", "pattern", required=True, metavar="GLOB", help="In quotes.")
@click.option(
    "-w",
    "--work-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="The sweep's folder.  [default: outputs/sweeps/NAME, after the checkpoints' folder]",
)
@limit_option
@click.option(
    "--max-num-workers",
    type=click.IntRange(min=1),
    help="The most engines at once.  [default: as many as the GPUs hold]",
)
@preflight_option
@thinking_option
@sandbox_option
@click.option(
    "--log-to",
    type=click.Choice(list(TRACKERS)),
    multiple=True,
    help="Also log each score there, by step. Give it twice for both.",
)
@click.option("--watch", is_flag=True, help="Go on scoring new checkpoints, until Ctrl-C.")
@click.option("--debug", is_flag=True, help="Run one checkpoint at a time, in this process.")
def sweep(
    config: str,
    pattern: str,
    work_dir: Path | None,
    limit: int | None,
    max_num_workers: int | None,
    skip_preflight: bool,
    keep_thinking: bool,
    log_to: tuple[str, ...],
    watch: bool,
    debug: bool,
) -> None:
    """Score each checkpoint in place of CONFIG's one model, into a CSV and a plot.

    Run it again to add new checkpoints: those that are done are skipped. Another glob or another
    config gets a table of its own.

    \b
      fastvllm sweep my_config.py --checkpoints 'out/checkpoint-*'
    """
    if extra := click.get_current_context().args:
        raise click.UsageError(f"Unexpected {extra[0]}. Put the glob in quotes, as in 'out/*'.")
    require_libraries(log_to)
    rounds = as_they_appear(pattern) if watch else [find_checkpoints(pattern)]
    require_opencompass()
    with without_collecting():
        from opencompass_fastvllm.plugin.hooks import writing_configs_without_secrets
        from opencompass_fastvllm.workflows.sweep.sweep import Sweep

    with leaving_no_trace(), writing_configs_without_secrets(), ExitStack() as stack:
        job = Sweep(config, limit, not keep_thinking, notify)
        folder = stack.enter_context(job.in_folder(work_dir, pattern, log_to))
        if watch:
            if not skip_preflight:
                job.check_datasets()
            notify(f"watching {pattern}, until Ctrl-C")
        for found in rounds:
            checkpoints = job.run(found, max_num_workers, not skip_preflight, debug)
            click.echo(f"\n{format_sweep(checkpoints)}\nWrote sweep.csv and sweep.png in {folder}")
    if failed := [checkpoint.name for checkpoint in checkpoints if checkpoint.status == "failed"]:
        raise click.ClickException(f"These failed: {', '.join(failed)}. Run again to retry them.")
    if not any(checkpoint.scores for checkpoint in checkpoints):
        raise click.ClickException("No checkpoint has a score. Run again once one is complete.")
    require_grades([score for checkpoint in checkpoints for score in checkpoint.scores])
