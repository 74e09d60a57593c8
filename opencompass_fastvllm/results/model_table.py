"""The table of models by benchmarks, as numbers. `reporting.table_formats` writes it."""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from opencompass_fastvllm.results.benchmark_scores import BenchmarkScore, benchmark_scores
from opencompass_fastvllm.results.results_file import REWARD
from opencompass_fastvllm.results.run_alike import differences
from opencompass_fastvllm.results.samples import DatasetResult
from opencompass_fastvllm.results.ties import Lead, Standing, lead_over, mean_lead, standings


class Cell(NamedTuple):
    score: float
    low: float | None
    high: float | None
    is_incomplete: bool  # some repeats or grades are missing
    standing: Standing | None = None  # None if it could not be tested against another row
    differs_in: Sequence[str] = ()  # the settings in which it was not run as the best one was


class Column(NamedTuple):
    name: str
    cells: Mapping[int, Cell]  # by row; a model with no score has none
    is_reward: bool = False
    differences: Mapping[str, Mapping[int, Any]] = {}  # each setting's value, by row


class ModelTable(NamedTuple):
    models: Mapping[str, Sequence[DatasetResult]]  # in the order of the rows
    benchmarks: Sequence[Column]
    average: Column | None
    averaged: Sequence[str]  # the benchmarks that are in the average

    @property
    def columns(self) -> list[Column]:
        return [*self.benchmarks, *([self.average] if self.average else [])]


def model_table(models: Mapping[str, Sequence[DatasetResult]]) -> ModelTable:
    """Make a row for each model, given by its name with its results."""
    scores = _by_benchmark(list(models.values()))
    columns = {name: _column(name, by_row) for name, by_row in scores.items()}
    shares = {
        name: by_row
        for name, by_row in scores.items()
        if all(each.is_percentage for each in by_row.values())
    }
    average = _average(shares, [columns[name] for name in shares]) if len(shares) > 1 else None
    return ModelTable(models, list(columns.values()), average, list(shares) * bool(average))


def _by_benchmark(rows: Sequence[Sequence[DatasetResult]]) -> dict[str, dict[int, BenchmarkScore]]:
    scores = [(row, each) for row, results in enumerate(rows) for each in benchmark_scores(results)]
    subjects = {part.name for _, each in scores if each.parts[1:] for part in each.parts}
    not_rewards = {each.score.name for _, each in scores if each.score.metric not in ("", REWARD)}
    found: dict[str, dict[int, BenchmarkScore]] = {}
    for row, each in scores:
        if (name := each.score.name) in subjects:  # this row has only a part of that benchmark
            continue
        if each.score.metric == REWARD and name in not_rewards:
            name += " (reward)"
        column = found.setdefault(name, {})
        if each.score.score is not None:
            column[row] = each
    return found


def _column(name: str, scores: Mapping[int, BenchmarkScore]) -> Column:
    cells = {
        row: Cell(score.score or 0.0, score.low, score.high, score.partial or bool(score.ungraded))
        for row, (score, _) in scores.items()
    }
    is_reward = any(each.score.metric == REWARD for each in scores.values())
    column = Column(name, cells, is_reward, differences(scores))
    return _ranked(column, lambda best, row: lead_over(scores[best], scores[row]), [column])


def _average(
    scores: Mapping[str, Mapping[int, BenchmarkScore]], columns: Sequence[Column]
) -> Column:
    """Average only the rows that have every score, since fewer benchmarks would not compare."""
    rows = [row for row in columns[0].cells if all(row in column.cells for column in columns)]
    cells = {row: _mean([column.cells[row] for column in columns]) for row in rows}

    def lead(best: int, row: int) -> Lead | None:
        return mean_lead([lead_over(by_row[best], by_row[row]) for by_row in scores.values()])

    return _ranked(Column("average", cells), lead, columns)


def _mean(cells: Sequence[Cell]) -> Cell:
    mean, is_incomplete = fmean(c.score for c in cells), any(c.is_incomplete for c in cells)
    if any(cell.low is None for cell in cells):
        return Cell(mean, None, None, is_incomplete)
    below = math.hypot(*(cell.score - (cell.low or 0) for cell in cells)) / len(cells)
    above = math.hypot(*((cell.high or 0) - cell.score for cell in cells)) / len(cells)
    return Cell(mean, mean - below, mean + above, is_incomplete)


def _ranked(
    column: Column, lead: Callable[[int, int], Lead | None], sources: Sequence[Column]
) -> Column:
    """Hold each cell against the best. `sources` are the benchmarks that the column stands for."""
    if len(cells := column.cells) < 2:
        return column
    best = max(cells, key=lambda row: cells[row].score)
    found = standings({row: lead(best, row) for row in cells if row != best})
    if found:  # a metric that cannot be tested may be one in which lower is better
        found |= {row: "best" for row in cells if math.isclose(cells[row].score, cells[best].score)}

    def differs_in(row: int) -> list[str]:
        names = (
            name
            for source in sources
            for name, values in source.differences.items()
            if row in values and best in values and values[row] != values[best]
        )
        return list(dict.fromkeys(names))

    return column._replace(
        cells={
            row: cell._replace(standing=found.get(row), differs_in=differs_in(row))
            for row, cell in cells.items()
        }
    )
