"""A report as a short text table."""

import io
import math
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from rich import box
from rich.console import Console
from rich.table import Table

from opencompass_fastvllm.settings.extensions import PACK_KV
from opencompass_fastvllm.storage.report import DatasetEntry, Report

LENGTHS = ("mean", "median", "p90", "max")
HEADINGS = ("dataset", "done", "resumed", "mean tokens", *LENGTHS[1:], "finish reasons")


def decimals_for(rewards: Iterable[float | None]) -> int:
    """Return the decimals that show the largest of these rewards to three digits or more."""
    largest = max((abs(value) for value in rewards if value), default=1)
    return 3 if 0.1 <= largest < 10 else max(1, 2 - math.floor(math.log10(largest)))


def as_text(headings: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[str]) -> str:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for heading in headings:
        table.add_column(heading, justify="left" if heading in left else "right")
    for row in rows:
        table.add_row(*row)
    text = io.StringIO()
    width = 100_000  # so that no cell is wrapped or cut short
    Console(file=text, width=width, markup=False, emoji=False, color_system=None).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def format_table(report: Report, names: Iterable[str]) -> str:
    rows = []
    notes: list[str] = []
    for name in names:
        entry = report.datasets[name]
        notes += _notes(name, entry)
        done = entry.done
        reasons = sorted(entry.finish_reasons.items())
        rows.append(
            [
                name if entry.state == "complete" else f"{name} ({entry.state})",
                f"{done}/{entry.samples}",
                str(entry.resumed_samples),
                *(f"{getattr(entry.output_tokens, key):,.0f}" for key in LENGTHS),
                ", ".join(f"{key} {count}" for key, count in reasons),
            ]
        )
    table = as_text(HEADINGS, rows, left=("dataset", "finish reasons"))
    tokens = sum(replica.tokens for replica in report.replicas)
    seconds = report.generation_seconds
    named = {entry.thinking_format for entry in report.datasets.values()}
    if formats := ", ".join(sorted(filter(None, named))):
        notes.append(f"Reasoning format: {formats}.")
    notes += speed_notes(report)
    return (
        f"{report.model}: start-up {report.startup_seconds:.1f} s, "
        f"generation {seconds:.1f} s, {tokens / max(seconds, 0.01):,.0f} tokens/s\n"
        + "\n".join([table, *notes])
    )


def speed_notes(report: Report) -> Iterator[str]:
    drafting = [replica for replica in report.replicas if replica.tokens_per_step]
    if drafting:
        rate = fmean(replica.tokens_per_step or 0 for replica in drafting)
        gain = fmean(replica.draft_gain or 0 for replica in drafting)
        yield (
            f"Speculative decoding gave {rate:.2f} tokens a step: {gain:.2f}× as fast, by the "
            "engine's timings."
        )
    if packed := max((replica.packed_matrices or 0 for replica in report.replicas), default=0):
        yield f"The weights of {packed} matrices were packed into 12 bits each, exactly."
    if left := max((replica.unpacked_matrices or 0 for replica in report.replicas), default=0):
        yield f"{left} matrices were not packed. The engine's log says why."
    if any(task.engine.get(PACK_KV) for task in report.tasks.values()):
        yield (
            "The KV cache was packed into 12 bits a number. Each is off by at most 2^-22 of the "
            "largest in its key or value."
        )
    tests = [test for replica in report.replicas for test in replica.self_tests]
    for problem in dict.fromkeys(test.problem for test in tests):
        yield (
            f"A self-test failed: {problem}." if problem else "Our kernels passed their self-test."
        )


def _notes(name: str, entry: DatasetEntry) -> Iterator[str]:
    if entry.score_at_stake:
        yield (
            f"{name}: {entry.cut_outputs} were cut, {entry.loops} looped, "
            f"{entry.forced_answers} had an answer forced and {entry.ended_in_thinking} "
            "ended inside their thinking. These rows can have moved the score by at most "
            f"{entry.score_at_stake:g} points."
        )
    if adopted := entry.unverified_samples:
        yield f"{name}: {adopted} rows are from another model class, so their settings are unknown."
    if passed := entry.stops_in_thinking:
        yield (
            f"{name}: {passed} outputs have a stop string in their thinking, where "
            "VLLMwithChatTemplate would have ended them."
        )
