"""Put the user's system prompt, template, examples and stop strings into a dataset's config."""

from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from opencompass.openicl import GenInferencer
from opencompass.registry import ICL_INFERENCERS
from opencompass.utils import dataset_abbr_from_cfg

from opencompass_fastvllm.errors import ConfigError, some_of
from opencompass_fastvllm.plugin.config import is_a
from opencompass_fastvllm.plugin.own_prompt import OwnPrompt, Row
from opencompass_fastvllm.prompts.base import as_text, text_of
from opencompass_fastvllm.tasks import templates
from opencompass_fastvllm.tasks.question_prompts import printable, shown
from opencompass_fastvllm.tasks.questions import Columns
from opencompass_fastvllm.workflows.config.limits import load
from opencompass_fastvllm.workflows.evaluation import examples
from opencompass_fastvllm.workflows.evaluation.request import EvalRequest
from opencompass_fastvllm.workflows.evaluation.tasks import OwnFile, Task

OWN_PROMPT = f"{OwnPrompt.__module__}.{OwnPrompt.__name__}"
# Shows a base model where each example starts, and where its answer does.
BASE_FRAME = ["Question: ", "\nAnswer:"]
GOLD_COLUMNS = ("answer", "solution")
Dataset = dict[str, Any]


def set_prompt(dataset: Dataset, task: Task, request: EvalRequest) -> list[str]:
    """Change the dataset's `infer_cfg`, and return the lines that show the result."""
    if not (request.changes_prompt or request.stop):
        return []
    name, infer = dataset_abbr_from_cfg(dataset), dict(dataset["infer_cfg"])
    inferencer = infer["inferencer"] = dict(infer["inferencer"])
    if not is_a(inferencer, ICL_INFERENCERS, GenInferencer) or inferencer.get("multiround"):
        raise ConfigError(
            f"{name} does not generate one answer to one prompt, so its prompt and stop strings "
            "cannot be set here. Edit a copy of its config."
        )
    stops = list(request.stop)
    lines = [*_set_template(dataset, infer, task, request, stops)] if request.changes_prompt else []
    if stops:
        # A dataset's stop strings end the answer, and never the thinking before it.
        stops = list(dict.fromkeys([*inferencer.get("stopping_criteria", ()), *stops]))
        inferencer["stopping_criteria"] = stops
        lines.append(f"an answer stops at: {', '.join(map(repr, stops))}")
    dataset["infer_cfg"] = infer
    return [printable(f"{name}: {line}") for line in lines]


def _set_template(
    dataset: Dataset, infer: dict[str, Any], task: Task, request: EvalRequest, stops: list[str]
) -> Iterator[str]:
    name, loaded = dataset_abbr_from_cfg(dataset), load({**dataset, "n": 1, "k": 1})
    first, gold_column = loaded.test[0], dataset["reader_cfg"].get("output_column")
    options: dict[str, Any] = {"original": infer.get("prompt_template") or infer["ice_template"]}
    if not isinstance(task, OwnFile):
        options["question_column"] = examples.question_column(dataset)
    if request.prompt or request.has_examples:  # these replace the task's own examples
        infer["retriever"] = {"type": "ZeroRetriever"}
        infer.pop("ice_template", None)
    if request.prompt:
        options["template"] = request.prompt
        golds = task.found.used.get("answer", []) if isinstance(task, OwnFile) else [gold_column]
        names = _check_template(OwnPrompt(**options), request.prompt, loaded.test, golds, name)
        if isinstance(task, OwnFile) and "question" in task.found.questions[0].fields:
            used = (task.found.used.get(role, []) for role in ("instruction", "context", "input"))
            if unused := [column for columns in used for column in columns if column not in names]:
                yield f"your template leaves out {some_of(list(map(repr, unused)))}"
    if request.has_examples:
        if request.base and not request.prompt:
            options["frame"] = BASE_FRAME
        prompt = OwnPrompt(**options)
        offered = _offered_examples(dataset, task, request, prompt) or loaded.train
        rows = examples.choose(prompt, offered, loaded.test, request, name)
        options["examples"] = list(examples.as_messages(prompt, rows, gold_column))
        yield f"examples: {len(rows)}, from {request.examples or 'its training split'}"
        if request.base:
            marked = templates.fill(request.prompt or BASE_FRAME[0], lambda _: "\0")
            opening = marked.partition("\0")[0]
            stops += examples.start_of_next(opening, options["examples"], bool(stops))
    if request.system:
        options["system"] = request.system
    infer["prompt_template"] = {"type": OWN_PROMPT, **options}
    chat = OwnPrompt(**options).generate_item(first)
    if request.base:
        chat = [{"role": "user", "content": as_text(chat)}]
    yield f"first prompt:\n{shown(chat)}"


def _offered_examples(
    dataset: Dataset, task: Task, request: EvalRequest, prompt: OwnPrompt
) -> list[Row]:
    """Return the rows of `--examples`, or none if the task's training split is to be used."""
    if isinstance(task, OwnFile) and not request.examples:
        raise ConfigError(f"{task.path.name} has no examples of its own. Add --examples FILE.")
    if not request.examples:
        return []
    is_file, columns = isinstance(task, OwnFile), Columns()
    if is_file:
        columns = Columns(request.question_column, request.answer_column, request.choice_columns)
        columns = columns._replace(context=request.context_column, images=request.image_column)
    rows = examples.rows_of_file(request.examples, columns, dataset, is_file)
    inputs = dataset["reader_cfg"]["input_columns"]
    needed = templates.names_in(request.prompt, ()) if request.prompt else inputs
    for row in rows[: request.shots]:
        text = text_of(prompt.generate_item(row)[-1])
        for column in needed:
            is_shown = f"{{{column}}}" in text or "." in column  # a missing field shows as nothing
            if is_shown and prompt.columns(row).get(column, ...) is ...:
                raise ConfigError(
                    f"{Path(request.examples).name} has no column {column!r}, which the prompt of "
                    f"{dataset_abbr_from_cfg(dataset)} shows. Add it."
                )
    return rows


def _check_template(
    prompt: OwnPrompt, template: str, rows: Any, golds: list[str], task: str
) -> list[str]:
    """Return the columns that a template names. Raise if it would not ask each row's question."""
    row = max(rows, key=lambda row: len(prompt.asked(row)[1]))  # a file may mix kinds
    columns = prompt.columns(row)
    names = templates.names_in(template, columns)
    for name in names:
        literally = f"To send the braces themselves, write {{{{{name}}}}}."
        if name in GOLD_COLUMNS or any(f"{gold}.".startswith(f"{name}.") for gold in golds):
            raise ConfigError(
                f"--prompt has {{{name}}}, which would show the model the answer. Remove it. "
                f"{literally}"
            )
        if all(prompt.columns(each).get(name, ...) is ... for each in rows):
            near = get_close_matches(name, columns, n=1)
            hint = f"Did you mean {{{near[0]}}}?" if near else f"It has {some_of([*columns], 12)}."
            raise ConfigError(
                f"--prompt has {{{name}}}, a column that {task} lacks. {hint} {literally}"
            )
    if not names:
        raise ConfigError(
            "--prompt names no column, so every question would get the same text. Put {question} "
            "in it, or write @FILE to read it from a file."
        )
    text = text_of(prompt.generate_item(row)[-1])
    if not all(choice.strip() in text for choice in prompt.asked(row)[1]):
        raise ConfigError(f"--prompt leaves out the choices of {task}. Put {{choices}} in it.")
    return names
