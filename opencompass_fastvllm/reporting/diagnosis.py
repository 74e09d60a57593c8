"""What spoiled a run's score, worst first, and then what limited its speed.

A finding rests on what the run recorded, and its advice leaves out what the run already did.
"""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from math import inf
from statistics import fmean
from typing import NamedTuple

from opencompass_fastvllm.planning.words import UNREADABLE_ADVICE, duration
from opencompass_fastvllm.results.samples import DatasetResult
from opencompass_fastvllm.storage.report import DatasetEntry, Point, Report

KV_FULL = 0.8
NOTABLE_SHARE = 0.02
PROMPTS_DOMINATE = 20


class Finding(NamedTuple):
    finding: str
    advice: str
    share: float = 0  # of the dataset's samples that it affects


def diagnose(report: Report, results: Sequence[DatasetResult]) -> list[Finding]:
    found = [each for name, entry in report.datasets.items() for each in _of_outputs(name, entry)]
    found += [each for result in results for each in _of_grades(result)]
    return [*sorted(found, key=lambda each: -each.share), _of_speed(report)]


def _of_outputs(name: str, entry: DatasetEntry) -> Iterator[Finding]:
    reasons, samples = entry.finish_reasons, max(1, sum(entry.finish_reasons.values()))
    if entry.state == "failed":
        yield Finding(f"{name} failed: {entry.error}", "Fix that, and run again with -r.", inf)
    # A higher limit would only let a loop run for longer.
    if (cut := reasons.get("length", 0) - entry.looping_at_limit) >= NOTABLE_SHARE * samples:
        settings = entry.settings
        limit = f"{settings.get('cap_set_by')}={settings.get('max_tokens')}"
        advice = (
            "Raise the output limit with --max-tokens in `fastvllm eval`, or with "
            "max_out_len_override and max_model_len in a config."
        )
        if entry.ended_in_thinking and "reasoning.budget" not in settings:
            advice += (
                " If it cannot go higher, a thinking budget still gets an answer: --budget N, or "
                "reasoning=dict(budget='auto')."
            )
        yield Finding(
            f"{name}: {cut} of {samples} outputs were cut off, by {limit} or by the context "
            "length. That can lower the score.",
            advice,
            cut / samples,
        )
    if (ran_out := entry.cut_outputs - reasons.get("length", 0)) >= NOTABLE_SHARE * samples:
        yield Finding(
            f"{name}: {ran_out} forced answers ran out of tokens. That can lower the score.",
            "Raise answer_tokens in reasoning, and the output limit with it.",
            ran_out / samples,
        )
    if empty := reasons.get("prompt_too_long", 0) + reasons.get("bad_input", 0):
        yield Finding(
            f"{name}: {empty} rows got no answer, and score as wrong.",
            "Each has a `problem` in the predictions file, which says why.",
            empty / samples,
        )
    if entry.loops >= NOTABLE_SHARE * samples:
        yield Finding(
            f"{name}: {entry.loops} of {samples} outputs looped.",
            _against_loops(entry),
            entry.loops / samples,
        )


def _against_loops(entry: DatasetEntry) -> str:
    if not entry.settings.get("temperature"):
        return "Greedy decoding invites loops: use the model's published temperature."
    # An answer can be forced only out of thinking.
    if entry.ended_in_thinking and entry.settings.get("reasoning.on_loop") != "answer":
        return "--on-loop answer, or reasoning=dict(on_loop='answer'), gets an answer out of them."
    return "Check that the sampling settings are those that the model's authors publish."


def _of_grades(result: DatasetResult) -> Iterator[Finding]:
    """Find the outputs that ended by themselves and got no grade. The others are named above."""
    scored = [each for each in result.samples if each.value is not None]
    # An evaluator that does not record its answers leaves every `extracted` empty.
    if any(part.unextracted for part in result.evaluator_scores):
        missing = [each for each in scored if each.extracted is None and not each.value]
        whole = [each for each in missing if each.finish_reason == "stop" and not each.looped]
        # A judge has read the whole answer, so extraction did not decide those.
        unread = sum(not (each.verdict or each.grading_error) for each in whole)
        if unread and unread >= NOTABLE_SHARE * len(scored):
            yield Finding(
                f"{result.name}: no answer could be read in {len(missing)} of {len(scored)} "
                f"outputs, which score as wrong. {unread} of them had ended by themselves.",
                f"Read a few in the report's page. {UNREADABLE_ADVICE}",
                unread / len(scored),
            )
    if errors := [each.grading_error for each in scored if each.grading_error]:
        yield Finding(
            f"{result.name}: {len(errors)} of {len(scored)} outputs got no grade, and score as "
            f"wrong. The first: {errors[0]}",
            "Fix that, and run again with -r.",
            len(errors) / len(scored),
        )


def _of_speed(report: Report) -> Finding:
    points = [point for task in report.latest_tasks for point in task.timeline]
    startup, generation = report.startup_seconds, report.generation_seconds
    entries = report.datasets.values()
    if not generation:
        return Finding("Nothing has been generated by the latest command.", "Nothing to tune yet.")
    if startup > generation or not points:
        is_whole = all(entry.state == "complete" for entry in entries)
        return Finding(
            f"Start-up took {duration(startup)}, and generation {duration(generation)}.",
            "The run is too small to tune. Put more datasets into one run to share the start-up."
            if is_whole
            else "Too little has been generated to say what limits the speed.",
        )
    running = fmean(point.running for point in points)
    if (full := fmean((point.kv_use or 0) >= KV_FULL for point in points)) >= 0.5:
        return Finding(
            f"The KV cache was the limit: it was full for {full:.0%} of the time, with "
            f"{running:.0f} samples running on average.",
            "Give it more memory with VLLM_CPU_KVCACHE_SPACE, in GiB."
            if _ran_on_a_cpu(report)
            else "`fastvllm plan MODEL --report RUN_DIR` prices the ways to make room.",
        )
    prompts = sum(entry.prompt_tokens for entry in entries)
    if prompts > PROMPTS_DOMINATE * sum(entry.output_tokens.total for entry in entries):
        return Finding(
            "Prompts were nearly all of the tokens, so prefill was probably the limit.",
            f"Shorten the prompts if you can. {_for_more_compute(report)}",
        )
    slowest = max(report.latest_tasks, key=lambda task: task.generation_seconds)
    if (thin := _tail_share(slowest.timeline)) >= 0.4:
        advice = "More samples in one run are nearly free: add datasets or repeats."
        if all("reasoning.budget" not in entry.settings for entry in entries):
            advice += " If the model thinks, a budget shortens the tail, and can change a score."
        return Finding(
            f"The longest outputs were the limit: for the last {thin:.0%}, at most a quarter "
            "as many samples ran as at the peak.",
            advice,
        )
    busy = f"The engines were kept busy, with {running:.0f} samples running on average"
    if any(point.kv_use is not None for point in points):
        return Finding(f"{busy}, and the KV cache was mostly not full.", _for_more_compute(report))
    return Finding(f"{busy}. Their KV cache cannot be seen from here.", _for_more_compute(report))


def _tail_share(points: Sequence[Point]) -> float:
    most = max((point.running for point in points), default=0)
    tail = list(takewhile(lambda point: point.running <= most / 4, reversed(points)))
    return len(tail) / max(1, len(points))


def _for_more_compute(report: Report) -> str:
    if any("://" in replica.name for replica in report.replicas):
        return "The server's own log shows what limits it. More servers would share the work."
    if _ran_on_a_cpu(report):
        return "This ran on a CPU, and a GPU would be much faster."
    if any(task.engine.get("quantization") for task in report.latest_tasks):
        return "More replicas would be faster."
    return (
        "More replicas would be faster. If the weights are not quantized, quantization='fp8' may "
        "be too, and can change a score."
    )


def _ran_on_a_cpu(report: Report) -> bool:
    """The versions are those of the task's machine, so they say nothing of a server or of Ray."""
    is_cpu_build = "vllm-cpu" in report.versions or "+cpu" in report.versions.get("vllm", "")
    return is_cpu_build and all(replica.name.startswith("replica-") for replica in report.replicas)
