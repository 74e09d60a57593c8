"""Makes an output that hangs or crashes cost only its own row, and not the dataset's score.

These functions run in the sandbox's process, which ends with the call, so nothing is undone.
"""

import builtins
import functools
import signal
import sys
from collections.abc import Callable
from typing import Any

EVAL_SECONDS = 3  # of processor time
# Their `execution` raises IndexError if a program's process dies, as a stack overflow makes it.
# Each entry is how many values it should return.
EXPECT_A_VERDICT = {"opencompass.datasets.mbpp": 2, "opencompass.datasets.LCBench": 3}


def surviving_crashes(score: Callable[[], Any]) -> Any:
    """Return `score()`, for an evaluator of programs."""
    for name, values in EXPECT_A_VERDICT.items():
        if module := sys.modules.get(name):
            vars(module)["execution"] = _failing_a_crash(module.execution, values)
    return score()


def _failing_a_crash(execute: Callable[..., Any], values: int) -> Callable[..., Any]:
    @functools.wraps(execute)  # a process pool sends it by name
    def execution(programs: Any, task: Any, timeout: float) -> Any:
        try:
            return execute(programs, task, timeout)
        except IndexError:
            return (task, "failed", programs)[:values]

    return execution


def limiting_eval(score: Callable[[], Any]) -> Any:
    """Return `score()`, where eval() raises an ordinary error for `9**9**9**9` or `exit()`."""
    unlimited = builtins.eval

    def limited(source: Any, names: Any = None, local_names: Any = None, /) -> Any:
        if names is None:
            caller = sys._getframe(1)
            names = caller.f_globals
            local_names = caller.f_locals if local_names is None else local_names
        if signal.getitimer(signal.ITIMER_VIRTUAL)[0]:  # inside another eval()
            return unlimited(source, names, local_names)
        signal.setitimer(signal.ITIMER_VIRTUAL, EVAL_SECONDS)
        try:
            return unlimited(source, names, local_names)
        except SystemExit:
            raise ValueError("The expression called exit().") from None
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def stop(*_: object) -> None:
        raise TimeoutError(f"The expression took over {EVAL_SECONDS} s.")

    signal.signal(signal.SIGVTALRM, stop)
    vars(builtins)["eval"] = limited
    return score()
