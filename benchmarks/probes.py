"""A vLLM plugin that measures every arm alike, from inside its engine."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

FOLDER = "BENCHMARK_PROBES"
STEP = np.dtype(
    [("time", "f8"), ("idle", "f4"), ("sequences", "i4"), ("tokens", "i4"), ("preempted", "i4")]
)
# As each step ends: whether it read any prompt, and the tokens that it gave.
RESULT = np.dtype([("time", "f8"), ("prompt", "i4"), ("sequences", "i4"), ("generated", "i4")])
MOST_STEPS = 1_000_000
STALL_SECONDS = 1.0


def is_a_probe(request_id: object) -> bool:
    """Return whether a request belongs to the self-test, which counts as start-up."""
    ours = sys.modules.get("opencompass_fastvllm.engine.probes")
    return bool(ours) and str(request_id).startswith(ours.REQUEST_PREFIX)


def start_clock() -> None:
    with Path(os.environ[FOLDER], "started").open("a") as stamps:
        stamps.write(f"{time.time()}\n")


def started_at(folder: Path) -> float:
    return min(map(float, (folder / "started").read_text().split()))


def last_step_at(folder: Path) -> float:
    """Return the time of the last step, or 0 if there was none."""
    times = (np.fromfile(file, STEP)["time"].max(initial=0) for file in folder.glob("*.steps"))
    return float(max(times, default=0))


def summary(folder: Path, since: float = 0) -> dict[str, float]:
    """`idle` is while an engine had no request. A stall is a step that compiled a kernel."""
    logs = [np.fromfile(file, STEP) for file in folder.glob("*.steps")]
    logs = [log[(log["tokens"] > 0) & (log["time"] >= since)] for log in logs]
    for log in logs:
        log["idle"][:1] = 0  # since the self-test
    steps = np.concatenate(logs)
    durations = np.concatenate([np.diff(log["time"]) - log["idle"][1:] for log in logs])
    return dict(
        engines=len(logs),
        steps=len(steps),
        computed_tokens=int(steps["tokens"].sum()),
        preemptions=int(steps["preempted"].sum()),
        mean_sequences=round(float(steps["sequences"].mean()), 1),
        median_step_ms=round(1000 * float(np.median(durations)), 3) if durations.size else 0,
        idle_seconds=round(float(steps["idle"].sum()), 2),
        stalled_seconds=round(float(durations[durations > STALL_SECONDS].sum()), 2),
        kv_tokens=int((folder / "kv_tokens").read_text()),
    )


def decoding_summary(folder: Path, since: float) -> dict[str, float]:
    """A step lasts from the end of the one before it."""
    [results] = (np.fromfile(file, RESULT) for file in folder.glob("*.results"))
    results = results[results["time"] > since]
    seconds, decodes = np.diff(results["time"], prepend=since), results["prompt"] == 0
    # A step's end is seen only once the next is launched, which for a prompt can take 0.3 s.
    decodes[:-1] &= decodes[1:].copy()
    generated, sequences = (int(results[key][decodes].sum()) for key in ("generated", "sequences"))
    return dict(
        tokens_per_second=round(float(generated / seconds[decodes].sum()), 1),
        prefill_seconds=round(float(seconds[~decodes].sum()), 2),
        tokens_per_step=round(generated / sequences, 3),
        steps=int(decodes.sum()),
        mean_sequences=round(sequences / int(decodes.sum()), 1),
        median_step_ms=round(1000 * float(np.median(seconds[decodes])), 2),
    )


class StepLog:
    """Mapped to a file, since the engine's process may be killed."""

    def __init__(self, scheduler) -> None:
        folder, cache = Path(os.environ[FOLDER]), scheduler.cache_config
        (folder / "kv_tokens").write_text(str(cache.num_gpu_blocks * cache.block_size))
        mapped = np.memmap(folder / f"{os.getpid()}.steps", STEP, "w+", shape=MOST_STEPS)
        self.rows, self.steps, self.idle, self.seen_at = np.asarray(mapped), 0, 0.0, 0.0
        mapped = np.memmap(folder / f"{os.getpid()}.results", RESULT, "w+", shape=MOST_STEPS)
        self.results, self.ended = np.asarray(mapped), 0

    def note_result(self, output, result) -> None:
        if sequences := len(output.num_scheduled_tokens):
            drafts = sum(map(len, output.scheduled_spec_decode_tokens.values()))
            prompt = output.total_num_scheduled_tokens - drafts - sequences
            generated = sum(map(len, result.sampled_token_ids))
            self.results[self.ended] = time.time(), prompt, sequences, generated
            self.ended += 1

    def note_step(self, output) -> None:
        self.seen_at = time.time()
        if tokens := output.total_num_scheduled_tokens:
            counts = len(output.num_scheduled_tokens), tokens, len(output.preempted_req_ids or ())
            self.rows[self.steps] = self.seen_at, self.idle, *counts
            self.steps, self.idle = self.steps + 1, 0.0


def register() -> None:
    from vllm import LLMEngine
    from vllm.v1.core.sched.scheduler import Scheduler

    _start_clock_at_first(LLMEngine, "add_request", lambda name: not is_a_probe(name))
    if ours := sys.modules.get("opencompass_fastvllm.engine.driver"):
        # This loads a request's images.
        _start_clock_at_first(ours.Engine, "prepare", lambda request: bool(request.media))
    schedule, add_request = Scheduler.schedule, Scheduler.add_request
    update = Scheduler.update_from_output

    def logged_schedule(scheduler, *args, **kwargs):
        output = schedule(scheduler, *args, **kwargs)
        if not hasattr(scheduler, "probe"):
            scheduler.probe = StepLog(scheduler)
        scheduler.probe.note_step(output)
        return output

    def logged_update(scheduler, output, result, *args, **kwargs):
        scheduler.probe.note_result(output, result)
        return update(scheduler, output, result, *args, **kwargs)

    def logged_add_request(scheduler, request):
        if hasattr(scheduler, "probe") and not scheduler.has_unfinished_requests():
            scheduler.probe.idle += time.time() - scheduler.probe.seen_at
        return add_request(scheduler, request)

    Scheduler.schedule, Scheduler.add_request = logged_schedule, logged_add_request
    Scheduler.update_from_output = logged_update


def _start_clock_at_first(owner: type, name: str, counts: Callable[[object], bool]) -> None:
    method, is_started = getattr(owner, name), False

    def timed(self, request, *args, **kwargs):
        nonlocal is_started
        if not is_started and counts(request):
            is_started = True
            start_clock()
        return method(self, request, *args, **kwargs)

    setattr(owner, name, timed)
