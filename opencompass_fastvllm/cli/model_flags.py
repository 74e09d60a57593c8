"""The flags that name a model's sampling and engine, which `eval` and `check` share."""

import ast
import contextlib
import json
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, get_args

import click

from opencompass_fastvllm import credentials
from opencompass_fastvllm.traces.thinking import OnLoop
from opencompass_fastvllm.workflows.evaluation.tasks import is_task
from opencompass_fastvllm.workflows.typos import switch_names

COUNT = click.IntRange(min=1)
Command = TypeVar("Command", bound=Callable[..., Any])


def _value(text: str) -> Any:
    """Parse a flag's value as JSON or as a Python literal, or else keep it as text."""
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError):
            return parse(text)
    return text


def option_group(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """Make one decorator of several options, which `--help` lists in this order."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


trust_option = click.option(
    "--trust-remote-code/--no-trust-remote-code",
    help="Let the Python files in the model's folder run, as in vLLM.",
)
model_options = option_group(
    click.option("--max-tokens", type=COUNT, help="The output limit.  [default: by model]"),
    click.option(
        "--budget",
        type=click.IntRange(min=0),
        help="Force an answer after this many thinking tokens.",
    ),
    click.option(
        "--on-loop",
        type=click.Choice(get_args(OnLoop)),
        help="What to do with an output that repeats itself.  [default: stop]",
    ),
    click.option("--temperature", type=float, help="[default: what the model's authors publish]"),
    click.option("--top-p", type=float),
    click.option("--top-k", type=int),
    click.option(
        "--template-kwargs",
        type=_value,
        default="{}",
        metavar="JSON",
        help="Arguments of the chat template.",
    ),
    click.option("--base", is_flag=True, help="Send plain text, with no chat template."),
    click.option("--lora", metavar="ADAPTER", help="Load this adapter onto the model."),
    trust_option,
)


def own_flags() -> list[str]:
    """Return the names of the running command's flags, spelled as keywords."""
    flags = (flag for option in click.get_current_context().command.params for flag in option.opts)
    return [flag[2:].replace("-", "_") for flag in flags if flag.startswith("--")]


def _is_value_of(name: str, word: str) -> bool:
    if name in switch_names():  # a model may follow
        return isinstance(_value(word), int | None)
    return not (word.startswith("--") or is_task(word))


def split_engine_flags(words: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """Separate the model and task names from vLLM's flags, which are as in `vllm serve`."""
    names, engine, rest = [], {}, list(words)
    while rest:
        if not (word := rest.pop(0)).startswith("--"):
            names.append(word)
            continue
        flag, equals, text = word[2:].partition("=")
        name = flag.replace("-", "_")
        if equals:
            engine[name] = _value(text)
        elif name.startswith("no_"):
            engine[name.removeprefix("no_")] = False
        elif rest and _is_value_of(name, rest[0]):
            engine[name] = _value(rest.pop(0))
        else:
            engine[name] = True
    credentials.remember(engine)
    return names, engine
