"""Score one made-up row, because evaluators import their dependencies only when they run."""

import contextlib
import inspect
import os
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from opencompass_fastvllm.plugin.preflight.child_process import NoReply, run_in_subprocess
from opencompass_fastvllm.plugin.preflight.findings import cause

MADE_UP_OUTPUT = r"The answer is A, or \boxed{1}."
TRIAL_SECONDS = 30
PIP_NAMES = {"latex2sympy2_extended": "math-verify", "math_verify": "math-verify"}


def missing_package(kind: Any, options: dict[str, Any], rows: Any, column: str | None) -> str:
    """Return a message if an import fails. Any other error may be the made-up row's fault."""
    with contextlib.suppress(NoReply), tempfile.TemporaryDirectory() as scratch:
        return run_in_subprocess(partial(_try, kind, options, rows, column, scratch), TRIAL_SECONDS)
    return ""


def _try(kind: Any, options: dict[str, Any], rows: Any, column: str | None, scratch: str) -> str:
    try:
        with Path(scratch, "log").open("w") as noise:
            for descriptor in (1, 2):
                os.dup2(noise.fileno(), descriptor)
        if isinstance(kind, type):
            score_one_row(kind, options, MADE_UP_OUTPUT, rows.select([0]), column, scratch)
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


def score_one_row(
    kind: Any, options: dict[str, Any], prediction: Any, row: Any, column: str | None, scratch: str
) -> None:
    """Build an evaluator, and score one prediction with it. Its files go to `scratch`."""
    evaluator = kind(**options)
    evaluator._out_dir = str(Path(scratch, "results"))
    offered = {"predictions": [prediction], "test_set": row}
    offered["references"] = list(row[column]) if column else None
    wanted = inspect.signature(evaluator.score).parameters
    evaluator.score(**{name: offered.get(name, [""]) for name in wanted})
