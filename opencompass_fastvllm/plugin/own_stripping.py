"""Keeps a config working when its own code strips the thinking, which we have already removed.

Code such as `text.split("</think>")[1]` fails on an answer alone. It gets the answer behind an
empty thinking section.
"""

import contextlib
import inspect
import itertools
import re
from collections.abc import Callable, Mapping
from typing import Any

from opencompass.registry import ICL_EVALUATORS, TEXT_POSTPROCESSORS

from opencompass_fastvllm.plugin.code_scorers import how_it_runs_code
from opencompass_fastvllm.traces.formats import Format

Process = Callable[..., Any]
# What splitting and matching raise when the marker is absent.
MISSED_MARKER = (LookupError, AttributeError, ValueError)


def empty_thinking(fmt: Format) -> str:
    return fmt.start + fmt.closing


def postprocess(
    process: Process, answer: str, options: Mapping[str, Any], fmt: Format
) -> tuple[Any, bool]:
    """Return what a postprocessor makes of an answer, and whether it needed empty thinking."""
    marked = empty_thinking(fmt) + answer
    try:
        plain = process(answer, **options)
    except MISSED_MARKER:
        return process(marked, **options), True
    if not (_names_the_end(process, fmt) or (answer and plain in ("", None))):
        return plain, False
    result = process(marked, **options)
    return result, result != plain


def evaluator_strips(eval_cfg: Mapping[str, Any], fmt: Format) -> bool:
    evaluator = _find(eval_cfg.get("evaluator") or {}, ICL_EVALUATORS)
    return any(_names_the_end(method, fmt) for _, method in inspect.getmembers(evaluator))


def needs_empty_thinking(
    model: Mapping[str, Any], eval_cfg: Mapping[str, Any], fmt: Format
) -> Callable[[str], bool]:
    """Return a test of whether OpenCompass's own scoring task would fail on an answer alone."""
    if evaluator_strips(eval_cfg, fmt):
        return lambda answer: True
    steps = [
        (_find(step, TEXT_POSTPROCESSORS), {key: step[key] for key in step.keys() - {"type"}})
        for step in filter(None, (part.get("pred_postprocessor") for part in (model, eval_cfg)))
    ]
    # Only the scoring task may run an output as code, since it has the sandbox.
    steps = list(itertools.takewhile(lambda step: not how_it_runs_code(step[0]), steps))
    if not any(_is_users_own(process) or fmt.end in str(options) for process, options in steps):
        return lambda answer: False

    def needs_it(text: str) -> bool:
        # Any other fault is the scoring task's to report, once the predictions are safe.
        with contextlib.suppress(Exception):
            for process, options in steps:
                text, needed = postprocess(process, text, options, fmt)
                if needed:
                    return True
        return False

    return needs_it


def _find(config: Mapping[str, Any], registry: Any) -> Any:
    named = config.get("type")
    return registry.get(named) if isinstance(named, str) else named


def _is_users_own(code: object) -> bool:
    """OpenCompass's own code accepts a text with no marker, unless its options ask for one."""
    package = str(getattr(code, "__module__", "")).partition(".")[0]
    return package not in ("opencompass", "opencompass_fastvllm")


def _names_the_end(function: object, fmt: Format) -> bool:
    """Tell whether a function of the user's has the end marker among its strings and patterns."""
    if not (inspect.isfunction(function) and _is_users_own(function)):
        return False
    values = [*(function.__defaults__ or ()), function.__code__]
    for value in values:  # it grows, since a comprehension has code of its own
        if inspect.iscode(value):
            values += [*value.co_consts, *map(function.__globals__.get, value.co_names)]
    texts = (value.pattern if isinstance(value, re.Pattern) else value for value in values)
    return any(
        isinstance(text, str) and text != function.__doc__ and fmt.end in text for text in texts
    )
