"""`fastvllm run`: runs an unedited OpenCompass config on VLLMFastChat."""

from importlib.util import find_spec

import click

from opencompass_fastvllm import sandbox
from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.progress.command_log import holding_output
from opencompass_fastvllm.replicas.imports import without_collecting
from opencompass_fastvllm.reporting.published import describe, gaps_of
from opencompass_fastvllm.reporting.score_table import format_scores, require_grades
from opencompass_fastvllm.workflows.typos import refuse_typos

limit_option = click.option(
    "--limit", type=click.IntRange(min=1), metavar="N", help="Score N rows a dataset."
)
preflight_option = click.option(
    "--skip-preflight", is_flag=True, help="Do not check first that a score can be reached."
)
thinking_option = click.option(
    "--keep-thinking", is_flag=True, help="Let evaluators and judges read the thinking too."
)
sandbox_option = click.option(
    "--no-sandbox",
    is_flag=True,
    expose_value=False,
    callback=lambda context, _, wanted: context.with_resource(sandbox.turned_off(wanted)),
    help="Run the code that the model writes unconfined, with your own rights.",
)


def require_opencompass() -> None:
    if find_spec("opencompass") is None:
        raise ConfigError("This needs OpenCompass. docs/install.md shows how to install it.")


def notify(message: str) -> None:
    click.echo(f"fastvllm: {message}")


@click.command(context_settings={"ignore_unknown_options": True})
@limit_option
@click.option("--path", metavar="MODEL", help="Read the config's one model from here instead.")
@click.option("--convert", is_flag=True, help="Take over VLLM, Hugging Face and TurboMind too.")
@preflight_option
@thinking_option
@sandbox_option
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="CONFIG [OPENCOMPASS FLAGS]")
def run(
    limit: int | None,
    path: str | None,
    convert: bool,
    skip_preflight: bool,
    keep_thinking: bool,
    arguments: tuple[str, ...],
) -> None:
    """Run an unedited OpenCompass config on VLLMFastChat, with one pool on all GPUs.

    CONFIG is a file or a recipe's name. It takes every flag that `opencompass --help` lists, prints
    what it changed, and exits non-zero if a task failed or a dataset is left with no score.

    \b
      fastvllm run my_config.py --limit 4
      fastvllm run my_config.py -r
      fastvllm run qwq_32b_2xl20 --path /models/QwQ-32B
      fastvllm run --models vllm_qwen2_5_7b_instruct --datasets gsm8k_gen
    """
    if not arguments:
        raise click.UsageError("Give a config file, or --models and --datasets.")
    require_opencompass()
    refuse_typos(arguments, [flag for option in run.params for flag in option.opts], path)
    with holding_output("--debug" in arguments), without_collecting():
        from opencompass_fastvllm.workflows.run import Command, tasks_failed

    command = Command(
        arguments, limit, path, convert, not skip_preflight, not keep_thinking, notify
    )
    by_model = command.run()
    for model, scores in by_model.items():
        if any(score.repeats for score in scores):
            click.echo(f"\n{model}\n{format_scores(scores, command.results[model])}")
            for gap in gaps_of(command.results[model]):
                click.echo(describe(gap))
    if any(command.results.values()):
        notify(f"to read the samples: fastvllm report {command.folder.path}")
    if command.failed:
        raise tasks_failed(command.failed)
    require_grades([score for scores in by_model.values() for score in scores])
