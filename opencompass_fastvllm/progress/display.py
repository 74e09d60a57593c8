"""Shows progress: as bars on a terminal, or as a periodic line in a log."""

import logging
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import TextIO

import rich.progress
from rich.console import Console

from opencompass_fastvllm.pool.status import Status
from opencompass_fastvllm.progress import terminal
from opencompass_fastvllm.progress.tally import Tally
from opencompass_fastvllm.storage.heartbeats import Pace

log = logging.getLogger(__name__)
LOG_SECONDS = 30
RATE_SECONDS = 30
DATASETS_SHOWN = 10

Line = tuple[int, int, str]  # done, total, text


def tokens_left(tally: Tally, context_length: int) -> float:
    """Estimate how many tokens a dataset has still to generate.

    Finished outputs are the short ones, so their mean is too low. Counting unfinished tokens too
    estimates the mean of an exponential distribution, for which the expected remainder is the same
    however long an output already is.
    """
    source, left = tally.source, tally.total - tally.done
    spent = source.tokens + tally.inherited_tokens - source.finished_tokens
    at_most = left * min(source.output_limit or context_length, context_length) - spent
    if not tally.done:
        return max(at_most, 0)
    return max(min(at_most, left * (tally.output_tokens + spent) / tally.done), 0)


class Progress:
    def __init__(self, now: float) -> None:
        self._history: deque[tuple[float, int]] = deque()
        self._logged_at = now
        self.pace: Pace | None = None
        self._bars: rich.progress.Progress | None = None

    def show(self, now: float, status: Status, tallies: Sequence[Tally]) -> None:
        done, total = sum(tally.done for tally in tallies), sum(tally.total for tally in tallies)
        detail = self.describe(now, status, tallies)
        if not sys.stderr.isatty() and now - self._logged_at >= LOG_SECONDS:
            self._logged_at = now
            log.info("%d/%d done, %s", done, total, detail, extra={"log_only": True})
        if screen := terminal.screen():
            self._draw(screen, [(done, total, detail), *_breakdown(status, tallies)])

    def _draw(self, screen: TextIO, lines: Sequence[Line]) -> None:
        bars = self._bars = self._bars or rich.progress.Progress(
            rich.progress.BarColumn(20),
            rich.progress.TextColumn("{task.description}", markup=False),
            console=Console(file=screen, force_terminal=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        for surplus in bars.task_ids[len(lines) :]:
            bars.remove_task(surplus)
        for _ in lines[len(bars.task_ids) :]:
            bars.add_task("")
        for task, (done, total, text) in zip(bars.task_ids, lines, strict=True):
            words = f"{done}/{total} done, {text}" if total else text
            bars.update(task, completed=done, total=total or 1, description=words)
        terminal.show(bars)

    def describe(self, now: float, status: Status, tallies: Sequence[Tally]) -> str:
        waiting = max(0, sum(tally.total - tally.done for tally in tallies) - status.running)
        counts = f"{status.running} running, {waiting} waiting"
        if not status.context_length:
            return f"{counts}, starting the engine"
        self._history.append((now, status.tokens))
        while now - self._history[0][0] > RATE_SECONDS and len(self._history) > 2:
            self._history.popleft()
        since, before = self._history[0]
        rate = (status.tokens - before) / (now - since) if now > since else 0.0
        if not rate:
            self.pace = Pace(0)
            return f"{counts}, 0 tokens/s, time left unknown"
        seconds = sum(tokens_left(tally, status.context_length) for tally in tallies) / rate
        measured = all(tally.done or not tally.total for tally in tallies)
        self.pace = Pace(rate, seconds, is_upper_bound=not measured)
        left = f"{'about' if measured else 'up to'} {timedelta(seconds=round(seconds))} left"
        return f"{counts}, {rate:,.0f} tokens/s, {left}"

    def close(self) -> None:
        if self._bars:
            terminal.hide(self._bars)


def _breakdown(status: Status, tallies: Sequence[Tally]) -> Iterator[Line]:
    unfinished = [tally for tally in tallies if tally.state == "running"]
    if len(tallies) > 1:
        for tally in unfinished[:DATASETS_SHOWN]:
            yield tally.done, tally.total, tally.source.name
        if hidden := unfinished[DATASETS_SHOWN:]:
            done, total = sum(tally.done for tally in hidden), sum(tally.total for tally in hidden)
            yield done, total, f"{len(hidden)} more datasets"
    if len(status.replicas) > 1:
        running = (
            str(replica.running) if replica.ready else "not ready" for replica in status.replicas
        )
        yield 0, 0, f"running on each replica: {', '.join(running)}"
