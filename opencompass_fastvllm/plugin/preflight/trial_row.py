"""Scores one made-up row, since evaluators import what they need only as they run."""

import contextlib
import inspect
import os
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from opencompass_fastvllm.plugin.preflight.child_process import NoReply, ask_apart
from opencompass_fastvllm.plugin.preflight.findings import cause

MADE_UP_OUTPUT = r"The answer is A, or \boxed{1}."
TRIAL_SECONDS = 30
PIP_NAMES = {"latex2sympy2_extended": "math-verify", "math_verify": "math-verify"}


def missing_package(kind: Any, options: dict[str, Any], rows: Any, column: str | None) -> str:
    """What to tell the user, or nothing. Any other failure may be the made-up row's fault."""
    with contextlib.suppress(NoReply), tempfile.TemporaryDirectory() as scratch:
        return ask_apart(partial(_try, kind, options, rows, column, scratch), TRIAL_SECONDS)
    return ""


def _try(kind: Any, options: dict[str, Any], rows: Any, column: str | None, scratch: str) -> str:
    try:
        with Path(scratch, "log").open("w") as noise:
            for descriptor in (1, 2):
                os.dup2(noise.fileno(), descriptor)
        if isinstance(kind, type):
            _score(kind(**options), rows.select([0]), column, scratch)
        else:
            kind(MADE_UP_OUTPUT, **options)
    except ImportError as error:
        first = next(
            (link for link in (error, error.__context__) if getattr(link, "name", None)), None
        )
        package = str(getattr(first, "name", "")).partition(".")[0]
        fix = f"Try `pip install {PIP_NAMES.get(package, package)}`" if package else "Install that"
        return f"{kind.__name__} cannot import {package or 'a package'} ({cause(error)}). {fix}."
    except Exception:
        return ""
    return ""


def _score(evaluator: Any, row: Any, column: str | None, scratch: str) -> None:
    evaluator._out_dir = str(Path(scratch, "results"))
    offered = {"predictions": [MADE_UP_OUTPUT], "test_set": row}
    offered["references"] = list(row[column]) if column else None
    wanted = inspect.signature(evaluator.score).parameters
    evaluator.score(**{name: offered.get(name, [""]) for name in wanted})
