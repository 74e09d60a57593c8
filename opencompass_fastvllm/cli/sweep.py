"""`fastvllm sweep`: scores many checkpoints into one table."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from opencompass_fastvllm.checkpoints import hubs
from opencompass_fastvllm.cli import eval as evaluation
from opencompass_fastvllm.cli.model_flags import own_flags, split_engine_flags
from opencompass_fastvllm.cli.run import notify, require_opencompass, thinking_option
from opencompass_fastvllm.cli.score import scores_as_json
from opencompass_fastvllm.cli.streams import all_output_to_stderr
from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.errors.wording import FLAGS, reword, rewording
from opencompass_fastvllm.files import write_text
from opencompass_fastvllm.progress.command_log import holding_output
from opencompass_fastvllm.replicas.imports import without_collecting
from opencompass_fastvllm.reporting.score_table import require_grades
from opencompass_fastvllm.results.gates import require_at_least
from opencompass_fastvllm.workflows import typos
from opencompass_fastvllm.workflows.config.files import read_plain, recipes
from opencompass_fastvllm.workflows.evaluation.tasks import find_tasks, is_task
from opencompass_fastvllm.workflows.isolation import leaving_no_trace
from opencompass_fastvllm.workflows.sweep.base_model import base_model
from opencompass_fastvllm.workflows.sweep.finding import (
    Checkpoint,
    as_they_appear,
    find_checkpoints,
)
from opencompass_fastvllm.workflows.sweep.output import format_notes, format_sweep
from opencompass_fastvllm.workflows.sweep.trackers import TRACKERS, require_libraries

Rounds = Iterator[list[Checkpoint]]
# The flags of `fastvllm eval` that a sweep has no use for, and why.
NOT_FOR_A_SWEEP = {
    "lora": "a checkpoint may itself be an adapter",
    "server": "it loads each checkpoint itself",
    "resume": "it always resumes",
}


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument(
    "words", nargs=-1, required=True, type=click.UNPROCESSED, metavar="TASK... [VLLM FLAGS]"
)
@click.option("--checkpoints", "pattern", required=True, metavar="GLOB", help="In quotes.")
@click.option(
    "--model",
    metavar="MODEL",
    help="The model that was trained.  [default: the first checkpoint, or an adapter's base]",
)
@click.option(
    "-w",
    "--work-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="The sweep's folder.  [default: outputs/sweeps/NAME, after the checkpoints' folder]",
)
@click.option(
    "--log-to",
    type=click.Choice(list(TRACKERS)),
    multiple=True,
    help="Also log each score there, by step. Give it twice for both.",
)
@click.option("--watch", is_flag=True, help="Go on scoring new checkpoints, until Ctrl-C.")
@click.option(
    "--max-num-workers",
    type=click.IntRange(min=1),
    help="The most engines at once.  [default: as many as the GPUs hold]",
)
@thinking_option
def sweep(
    words: Sequence[str],
    pattern: str,
    work_dir: Path | None,
    log_to: Sequence[str],
    watch: bool,
    max_num_workers: int | None,
    keep_thinking: bool,
    limit: int | None,
    fail_under: float | None,
    dry_run: bool,
    debug: bool,
    skip_preflight: bool,
    json_wanted: bool,
    **options: Any,
) -> None:
    """Score each checkpoint on tasks, into one table, a CSV and a plot.

    The tasks and flags are those of `fastvllm eval`. In their place you may give a config, whose
    one model each checkpoint then replaces.

    Run it again to add new checkpoints: those that are done are skipped. Another glob or other
    settings get a table of their own.

    \b
      fastvllm sweep aime2025 math500 --checkpoints 'out/checkpoint-*' --log-to tensorboard
      fastvllm sweep my_config.py --checkpoints 'out/checkpoint-*' --watch
    """
    names, engine = split_engine_flags(words)
    _refuse_mistakes(names, engine)
    if watch and (json_wanted or dry_run or fail_under is not None):
        raise click.UsageError("--watch never ends, so drop --json, --dry-run and --fail-under.")
    require_libraries(log_to)
    rounds = as_they_appear(pattern) if watch else iter([find_checkpoints(pattern)])
    require_opencompass()
    with holding_output(debug), without_collecting():
        from opencompass_fastvllm.plugin.hooks import writing_configs_without_secrets
        from opencompass_fastvllm.workflows.sweep.sweep import Sweep

    with ExitStack() as stack:
        stack.enter_context(leaving_no_trace())
        stack.enter_context(writing_configs_without_secrets())
        if json_wanted:
            stack.enter_context(all_output_to_stderr())
        if _is_config_with_a_model(names):
            _refuse_flags_beside_a_config([*engine, *filter(_is_given, options)])
            job = Sweep(names[0], limit, not keep_thinking, notify)
        else:
            stack.enter_context(rewording(FLAGS))
            options |= {"limit": limit, "fail_under": fail_under}
            text, rounds = _config_as_in_eval(names, engine, options, rounds)
            file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "config.py")
            write_text(file, text)
            job = Sweep(str(file), None, not keep_thinking, lambda line: notify(reword(line)))
        if dry_run:
            click.echo(format_notes(next(rounds), every=True))
            return
        folder = stack.enter_context(job.in_folder(work_dir, pattern, limit, log_to))
        if not debug:
            stack.enter_context(job.logging_to_its_folder())
        if watch:
            if not skip_preflight:
                job.check_datasets()
            notify(f"watching {pattern}, until Ctrl-C")
        for found in rounds:
            checkpoints = job.run(found, max_num_workers, not skip_preflight, debug)
            click.echo(f"\n{format_sweep(checkpoints)}\nWrote sweep.csv and sweep.png in {folder}")
        results = {} if fail_under is None else job.results()
    scores = [score._replace(model=each.name) for each in checkpoints for score in each.scores]
    if json_wanted:
        click.echo(scores_as_json(scores))
    if failed := [checkpoint.name for checkpoint in checkpoints if checkpoint.status == "failed"]:
        raise click.ClickException(f"These failed: {', '.join(failed)}. Run again to retry them.")
    if not scores:
        raise click.ClickException("No checkpoint has a score. Run again once one is complete.")
    if fail_under is not None:
        require_at_least(fail_under, results)
    require_grades(scores)


# Every other flag is `fastvllm eval`'s own, so that a flag that is added there is here too.
sweep.params += [
    option
    for option in evaluation.evaluate.params
    if option.name not in {*NOT_FOR_A_SWEEP, *(own.name for own in sweep.params)}
]


def _refuse_mistakes(names: Sequence[str], engine: Mapping[str, Any]) -> None:
    for name in ("resume" if word in ("-r", "reuse") else word for word in [*names, *engine]):
        if reason := NOT_FOR_A_SWEEP.get(name):
            raise click.UsageError(f"A sweep takes no --{name}, since {reason}. Drop it.")
    if not names:
        raise click.UsageError("Give a task, as in `fastvllm sweep gsm8k --checkpoints 'out/*'`.")
    if folders := [name for name in names if Path(name).is_dir() and not is_task(name)]:
        raise click.UsageError(
            f"{folders[0]} is a folder, and no task. Put the glob in quotes, as in 'out/*'."
        )
    with rewording(FLAGS):
        typos.refuse_engine_typos(engine, own_flags())


def _is_config_with_a_model(names: Sequence[str]) -> bool:
    """A config that has only datasets is a task, as in `fastvllm eval`."""
    is_config = names[0].endswith(".py") or names[0] in recipes()
    if not is_config or (is_task(names[0].removesuffix(".py")) and not Path(names[0]).is_file()):
        return False
    has_model = bool(read_plain(names[0]).get("models"))
    if has_model and names[1:]:
        raise click.UsageError(f"Drop {names[1]}, since a config with a model stands alone.")
    return has_model


def _is_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE


def _refuse_flags_beside_a_config(names: Sequence[str]) -> None:
    if names:
        raise click.UsageError(
            f"--{names[0].replace('_', '-')} does not apply to a config that has a model. Set it "
            "in the config, or give tasks in its place."
        )


def _config_as_in_eval(
    names: list[str], engine: dict[str, Any], options: dict[str, Any], rounds: Rounds
) -> tuple[str, Rounds]:
    """Return the config that `fastvllm eval` would write, and the rounds that are left."""
    from opencompass_fastvllm.workflows.evaluation.running import make_config

    model = options.pop("model")
    # The tasks are checked first, since a watch may wait hours for a checkpoint.
    tasks = find_tasks(evaluation.request_of(["unknown"], names, engine, options))
    while not model:
        if (found := next(rounds, None)) is None:
            raise ConfigError("No checkpoint is complete, so none was scored.")
        if model := base_model(found, engine):
            rounds = chain([found], rounds)
        else:
            click.echo(format_notes(found))
    notify(f"every checkpoint gets the choices for {model}, and the estimated time is for one")
    with hubs.signed_in(engine.get("hf_token")):
        hubs.locate(model, engine.get("revision"))
    _, text = make_config(evaluation.request_of([model], names, engine, options), tasks, notify)
    return text, rounds
