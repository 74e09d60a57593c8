"""Moves the scorers that run a model's code into the sandbox, or refuses to run them."""

import contextlib
import functools
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.util import find_spec
from operator import methodcaller
from pathlib import Path
from typing import Any

from opencompass.utils.datasets import DEFAULT_DATA_FOLDER
from opencompass.utils.datasets_info import DATASETS_MAPPING

from opencompass_fastvllm import sandbox
from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.plugin import hooks
from opencompass_fastvllm.plugin.bad_outputs import limiting_eval, surviving_crashes
from opencompass_fastvllm.plugin.code_scorers import CodeScorer, Runs, code_scorers_in

log = logging.getLogger(__name__)

# The time limit of one call is the first of these, and the second again for each output. It backs
# up the limit that an evaluator of programs sets for each.
SECONDS = {Runs.PROGRAMS: (900, 120), Runs.EXPRESSIONS: (60, 5)}
GUARDS = {Runs.PROGRAMS: surviving_crashes, Runs.EXPRESSIONS: limiting_eval}


def require_sandbox(config: Any, own_task: str | None = None) -> None:
    """Raise if a scorer in this config would run code unconfined. `own_task` is a user's task."""
    for kind, runs, _ in () if sandbox.is_off() else code_scorers_in(config):
        if runs is Runs.ELSEWHERE:
            continue
        if runs is Runs.ONLY_UNCONFINED:
            problem = "it cannot work in the sandbox"
        elif own_task:
            problem = f"the task {own_task} does not use the sandbox"
        elif why := sandbox.why_unavailable():
            problem = (
                "this machine cannot confine it. The sandbox needs Linux 5.13 or later with "
                f"Landlock on, and libseccomp ({why})"
            )
        else:
            continue
        raise ConfigError(
            f"{kind.__name__} runs code that the model writes, and {problem}. To run that code "
            f"with your own rights, pass --no-sandbox, or set {sandbox.OFF_VARIABLE}=1."
        )


@contextlib.contextmanager
def confining(models: Sequence[Any], datasets: Sequence[Any]) -> Iterator[None]:
    """Within the block, the scorers of these configs run in the sandbox if they run code."""
    require_sandbox([models, datasets])
    found = () if sandbox.is_off() else code_scorers_in([models, datasets])
    scorers = {scorer.name: scorer for scorer in found if scorer.runs in SECONDS}

    def find_postprocessor(find: hooks.Original, name: Any) -> Any:
        return _confined_postprocessor(scorers[name]) if name in scorers else find(name)

    with contextlib.ExitStack() as stack:
        if scorers:
            stack.enter_context(hooks.finding_postprocessors(find_postprocessor))
            stack.enter_context(hooks.finding_verdict_readers(find_postprocessor))
        for scorer in scorers.values():
            if isinstance(scorer.kind, type):
                score = _confined_score(scorer, list(_folders_to_read(datasets)))
                stack.enter_context(hooks.scoring_with(scorer.kind, score))
        yield


def _confined_score(scorer: CodeScorer, readable: Sequence[Path]) -> Callable[..., Any]:
    """The evaluator is built outside the sandbox, since that may download and cache its data."""

    @functools.wraps(scorer.kind.score)  # OpenCompass reads its signature
    def score(evaluator: Any, *args: Any, **kwargs: Any) -> Any:
        rows = args[0] if args else kwargs.get("predictions", kwargs.get("test_set", ()))
        outputs = sum(len(row) if isinstance(row, list) else 1 for row in rows)
        first, each = SECONDS[scorer.runs]
        call = functools.partial(methodcaller("score", *args, **kwargs), evaluator)
        call = functools.partial(GUARDS[scorer.runs], call)
        try:
            return sandbox.call(call, first + each * outputs, readable)
        except sandbox.SandboxError as error:
            raise type(error)(f"{scorer.kind.__name__} failed in the sandbox. {error}") from None

    return score


def _confined_postprocessor(scorer: CodeScorer) -> Callable[..., Any]:
    @functools.wraps(scorer.kind)
    def process(*args: Any, **options: Any) -> Any:
        try:
            return sandbox.call(
                functools.partial(scorer.kind, *args, **options), SECONDS[Runs.EXPRESSIONS][0]
            )
        except sandbox.Stopped as error:
            if not (args and isinstance(args[0], str)):  # it had a whole dataset's verdicts
                raise
            log.warning("%s was stopped, so one output has no answer. %s", process.__name__, error)
            return ""

    return process


def _folders_to_read(datasets: Sequence[Mapping[str, Any]]) -> Iterator[Path]:
    """Yield the datasets' own folders, and that of human_eval, which is installed from a clone."""
    for dataset in datasets:
        if any(code_scorers_in(dataset)) and isinstance(path := dataset.get("path"), str):
            local = DATASETS_MAPPING.get(path, {}).get("local") or path
            for cache in (os.environ.get("COMPASS_DATA_CACHE", ""), DEFAULT_DATA_FOLDER):
                yield Path(cache, local).absolute()
    if (harness := find_spec("human_eval")) and harness.origin:
        yield Path(harness.origin).parents[1]
