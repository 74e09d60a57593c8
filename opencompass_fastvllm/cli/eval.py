"""`fastvllm eval` and `fastvllm tasks`: a model and a task, with no config."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import click

from opencompass_fastvllm.checkpoints import hubs
from opencompass_fastvllm.cli.model_flags import (
    COUNT,
    model_options,
    option_group,
    own_flags,
    split_engine_flags,
)
from opencompass_fastvllm.cli.run import (
    notify,
    preflight_option,
    require_opencompass,
    sandbox_option,
)
from opencompass_fastvllm.cli.score import json_option, scores_as_json
from opencompass_fastvllm.cli.streams import all_output_to_stderr
from opencompass_fastvllm.errors.wording import FLAGS, rewording
from opencompass_fastvllm.progress.command_log import holding_output
from opencompass_fastvllm.replicas.imports import without_collecting
from opencompass_fastvllm.reporting.published import describe, gaps_of
from opencompass_fastvllm.reporting.score_table import (
    format_scores,
    require_grades,
    score_notes,
    spoiled_outputs,
)
from opencompass_fastvllm.reporting.table import as_text
from opencompass_fastvllm.results.gates import require_at_least
from opencompass_fastvllm.results.scores import scores_of
from opencompass_fastvllm.tasks.benchmarks import BENCHMARKS
from opencompass_fastvllm.tasks.templates import with_line_breaks
from opencompass_fastvllm.workflows import typos
from opencompass_fastvllm.workflows.evaluation.request import WORK_DIR, EvalRequest, Evaluation
from opencompass_fastvllm.workflows.evaluation.tasks import find_tasks, is_task, split_models


def _typed_text(text: str) -> str:
    return text if text.startswith("@") else with_line_breaks(text)


# Each option fills the field of `EvalRequest` that has its name.
prompt_options = option_group(
    click.option("--system", type=_typed_text, metavar="TEXT", help="A system prompt, or @FILE."),
    click.option(
        "--prompt",
        type=_typed_text,
        metavar="TEMPLATE",
        help="The whole prompt, with {question} or any {column}; or @FILE.",
    ),
    click.option("--examples", metavar="FILE", help="Solved questions to show first."),
    click.option(
        "--shots",
        type=click.IntRange(min=0),
        metavar="N",
        help="Show N examples, from that file or from the task's training split.",
    ),
    click.option(
        "--stop", type=with_line_breaks, multiple=True, metavar="TEXT", help="End an answer here."
    ),
)

data_options = option_group(
    click.option("--question-column", metavar="NAME", help="The column of questions in your file."),
    click.option("--answer-column", metavar="NAME", help="The column of answers in your file."),
    click.option("--choice-columns", default="", metavar="A,B,C", help="The columns of choices."),
    click.option("--context-column", multiple=True, metavar="NAME", help="Goes before a question."),
    click.option("--image-column", multiple=True, metavar="NAME", help="A column of images."),
    click.option("--group-by", multiple=True, metavar="COLUMN", help="Score each category too."),
)

grading_options = option_group(
    click.option("--judge", metavar="MODEL", help="Let a model judge what the rules reject."),
    click.option(
        "--judge-server",
        metavar="URL",
        help="The judge's OpenAI-compatible API. Put any key in OC_JUDGE_API_KEY.",
    ),
    click.option(
        "--judge-prompt",
        type=_typed_text,
        metavar="TEMPLATE",
        help="Text or @FILE, with {question}, {gold} and {prediction}.",
    ),
    click.option(
        "--scorer",
        metavar="FILE.py:FUNCTION",
        help="Grade with function(answer, gold, row), or verl's compute_score.",
    ),
    click.option(
        "--allow-code", is_flag=True, help="Let a task run the code that the model writes."
    ),
    sandbox_option,
)


@click.command("eval", context_settings={"ignore_unknown_options": True})
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="MODEL... TASK... [VLLM FLAGS]")
@click.option("--repeats", type=COUNT, help="Samples per question.  [default: the task's own]")
@click.option("--limit", type=COUNT, metavar="N", help="Only each dataset's first N questions.")
@model_options
@click.option("--server", multiple=True, metavar="URL", help="Use a running `vllm serve`.")
@prompt_options
@data_options
@grading_options
@click.option("-w", "--work-dir", default=WORK_DIR, show_default=True, help="Where runs go.")
@click.option(
    "-r", "--resume", "--reuse", "resume", is_flag=False, flag_value="latest", metavar="[RUN]",
    help="Resume the newest run, or the one named.",
)  # fmt: skip
@click.option(
    "--fail-under",
    type=float,
    metavar="SCORE",
    help="Exit with 3 unless each model scores this or more on each benchmark.",
)
@click.option("--dry-run", is_flag=True, help="Print and check the choices, and generate nothing.")
@click.option("--debug", is_flag=True, help="Run in this process, with the engine's log.")
@preflight_option
@json_option
@rewording(FLAGS)
def evaluate(
    words: Sequence[str],
    dry_run: bool,
    debug: bool,
    skip_preflight: bool,
    json_wanted: bool,
    **options: Any,
) -> None:
    """Score models on tasks: names from `fastvllm tasks`, OpenCompass's configs, or your files.

    It chooses the GPU layout, the output limit and the sampling, and prints each choice. Any other
    flag goes to vLLM: a field of its SamplingParams, such as --presence-penalty, or of its engine.

    \b
      fastvllm eval Qwen/QwQ-32B aime2024 math500 gpqa --repeats 8
      fastvllm eval Qwen/Qwen3-8B ./my-finetune gsm8k math500
      fastvllm eval ./checkpoint-500 my_questions.csv --max-model-len 16384
    """
    require_opencompass()
    names, engine = split_engine_flags(words)
    if options["resume"] and is_task(options["resume"]):  # a bare -r before a task
        names.append(options["resume"])
        options["resume"] = "latest"
    typos.refuse_engine_typos(engine, own_flags())
    if len(names) < 2:
        raise click.UsageError("Give a model and a task, as in `fastvllm eval Qwen/QwQ-32B gsm8k`.")
    models, task_names = split_models(names)
    request = request_of(models, task_names, engine, options)
    tasks = find_tasks(request)
    typos.refuse_missing_folder(request.lora)
    with hubs.signed_in(engine.get("hf_token")):
        for model in models:
            hubs.locate(model, engine.get("revision"))  # before the slow imports
    flags = [flag for flag, wanted in (("--dry-run", dry_run), ("--debug", debug)) if wanted]
    with all_output_to_stderr() if json_wanted else contextlib.nullcontext():
        with holding_output(debug), without_collecting():
            from opencompass_fastvllm.workflows.evaluation.running import run_evaluation
            from opencompass_fastvllm.workflows.run import tasks_failed

        result, failed = run_evaluation(request, tasks, flags, notify, not skip_preflight)
        if not dry_run:
            click.echo("\n" + "\n".join(_summary(result)))
            notify(f"to read the samples: fastvllm report {result.run_dir}")
    if json_wanted:
        click.echo(scores_as_json(result.scores))
    if failed:
        raise tasks_failed(failed)
    if request.fail_under is not None and not dry_run:
        require_at_least(request.fail_under, result.results_by_model)
    require_grades(result.scores)


def request_of(
    models: list[str], task_names: list[str], engine: dict[str, Any], options: dict[str, Any]
) -> EvalRequest:
    """Return the request that these options make. `fastvllm sweep` takes them too."""
    columns = [name.strip() for name in options["choice_columns"].split(",") if name.strip()]
    lists = {name: list(value) for name, value in options.items() if isinstance(value, tuple)}
    fields: dict[str, Any] = options | lists | {"choice_columns": columns}
    return EvalRequest(models[0], task_names, more_models=models[1:], engine=engine, **fields)


def _summary(result: Evaluation) -> Iterator[str]:
    if len(result.results_by_model) == 1:
        yield format_scores(result.scores, result.results)
        yield from map(describe, result.published)
        return
    yield result.table()
    for model, results in result.results_by_model.items():
        scores = scores_of(results)
        notes = [*spoiled_outputs(results), *score_notes(scores), *map(describe, gaps_of(results))]
        yield from (f"{model}: {note}" for note in notes)


@click.command()
def tasks() -> None:
    """List the benchmarks that `fastvllm eval` knows by name."""
    headings = ("task", "benchmark", "questions", "repeats", "tokens per output", "note")
    rows = (
        [
            *(entry.name, entry.title, f"{entry.questions:,}", str(entry.repeats)),
            f"{entry.tokens:,}",
            "needs --allow-code" * entry.runs_code + "needs a judge" * entry.needs_judge,
        ]
        for entry in sorted(BENCHMARKS, key=lambda entry: entry.name)
    )
    click.echo(as_text(headings, rows, left=("task", "benchmark", "note")))
    click.echo(
        "\nThe lengths are rough, for a reasoning model. A task may also be the name of one of "
        "OpenCompass's\ndataset configs, a CSV, JSON, xlsx or Parquet file, or hf:OWNER/NAME."
    )
