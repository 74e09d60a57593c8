"""Times the candidates for a kernel's tiling against each other."""

import contextlib
from collections.abc import Callable, Mapping

from triton.runtime.errors import OutOfResources
from triton.testing import do_bench

from opencompass_fastvllm.engine.tuning_cache import Timings

ROUNDS = 2


def time_each(candidates: Mapping[str, Callable[[], object]]) -> Timings:
    """Return the milliseconds of each candidate that fits the GPU's shared memory.

    Candidates take turns, so that another process's burst of work cannot spoil all runs of one.
    """
    least: Timings = {}
    for _ in range(ROUNDS):
        for name, run in candidates.items():
            with contextlib.suppress(OutOfResources):
                ms = float(do_bench(run, warmup=1, rep=2, return_mode="median"))
                least[name] = min(ms, least.get(name, ms))
    return least
