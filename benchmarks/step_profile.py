"""A vLLM plugin that profiles a few steps at a time all through a run, and their summary."""

import json
import os
from collections import Counter
from itertools import count
from pathlib import Path
from typing import Any

from benchmarks.probes import FOLDER

SWITCH = "BENCHMARK_PROFILE"
STEPS_APART, STEPS_PROFILED = 500, 24
# Starting the profiler stops the CPU, so the GPU runs out of work for the first few steps.
STEPS_SKIPPED = 3
ENDS_A_STEP = "_post_update_kernel"  # vLLM's model runner launches it once, after sampling
GPU_WORK = ("kernel", "gpu_memcpy", "gpu_memset")
KERNELS_LISTED = 12


def register() -> None:
    if not os.environ.get(SWITCH):
        return
    from torch.profiler import ProfilerActivity, profile
    from vllm.v1.core.sched.scheduler import Scheduler

    schedule, steps, profiler = Scheduler.schedule, count(), None

    def profiled_schedule(scheduler: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal profiler
        window, step = divmod(next(steps), STEPS_APART)
        if step == STEPS_APART // 2:
            # Recording the CPU's operators too would slow it, and the GPU would wait.
            profiler = profile(activities=[ProfilerActivity.CUDA])
            profiler.start()
        elif step == STEPS_APART // 2 + STEPS_PROFILED:
            profiler.stop()
            profiler.export_chrome_trace(str(Path(os.environ[FOLDER], f"{window:03}.trace.json")))
        return schedule(scheduler, *args, **kwargs)

    Scheduler.schedule = profiled_schedule


def summary(folder: Path) -> dict[str, float]:
    """Return the milliseconds of a mean step, split among the GPU's kernels and its idle time.

    Time in which two streams overlap counts once, so the parts add up to the step.
    """
    microseconds: Counter[str] = Counter()
    steps = idle = 0
    for file in folder.glob("*.trace.json"):
        events = json.loads(file.read_bytes())["traceEvents"]
        work = sorted((e["ts"], e["dur"], e["name"]) for e in events if e.get("cat") in GPU_WORK)
        ends = [at for at, (_, _, name) in enumerate(work) if name == ENDS_A_STEP][STEPS_SKIPPED:]
        if len(ends) < 2:
            continue
        steps += len(ends) - 1
        busy_until = sum(work[ends[0]][:2])
        for start, duration, name in work[ends[0] + 1 : ends[-1] + 1]:
            idle += max(0, start - busy_until)
            microseconds[name] += max(0, start + duration - max(start, busy_until))
            busy_until = max(busy_until, start + duration)
    if not steps:
        least = STEPS_APART // 2 + STEPS_PROFILED
        raise SystemExit(f"No step was profiled. --profile needs a run of over {least} steps.")
    parts = dict(microseconds.most_common(KERNELS_LISTED))
    parts |= {"other kernels": microseconds.total() - sum(parts.values()), "idle": idle}
    return {name: round(total / steps / 1000, 3) for name, total in parts.items()}
