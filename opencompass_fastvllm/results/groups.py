"""Divides a result by the values of a column, for `--group-by`."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean

from opencompass_fastvllm.results.samples import DatasetResult, ScoredSample

log = logging.getLogger(__name__)
EMPTY = "(empty)"


def value_as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def groups_of(result: DatasetResult) -> Iterator[tuple[tuple[str, str], DatasetResult]]:
    """Yield each column and value with its samples. A list puts a sample in several groups."""
    for column in result.group_by if result.evaluator_scores and not result.unfinished else ():
        samples = result.graded.samples
        if not any(column in sample.columns for sample in samples):
            log.warning("%s has no groups, since no graded sample has %r.", result.name, column)
            continue
        members = defaultdict(list)
        for sample in samples:
            cell = sample.columns.get(column, [])
            items = map(value_as_text, cell if isinstance(cell, list) else [cell])
            for value in {" ".join(item.split()) or EMPTY for item in items} or [EMPTY]:
                members[value].append(sample)
        for value in sorted(members, key=lambda value: (value.isdecimal() and len(value), value)):
            yield (column, value), _part(result, f"{result.name}[{column}={value}]", members[value])


def _part(whole: DatasetResult, name: str, samples: list[ScoredSample]) -> DatasetResult:
    part = replace(whole, name=name, samples=samples, prompt_tokens=None, group_by=())
    first = whole.evaluator_scores[0]
    cut = sum(sample.finish_reason == "length" for sample in samples)
    looping = sum(sample.looped or sample.finish_reason == "loop" for sample in samples)
    unextracted = sum(sample.extracted is None for sample in samples)
    score = first._replace(
        value=whole.scale * fmean(part.means.values()),
        questions=len(part.questions),
        repeats=part.repeats,
        # A count that the whole lacks is not known for its parts either.
        cut=first.cut if first.cut is None else cut,
        looping=first.looping if first.looping is None else looping,
        unextracted=first.unextracted if first.unextracted is None else unextracted,
        unboxed=0,
        judges_cut=0,
        ungraded=sum(bool(sample.grading_error) for sample in samples),
    )
    return replace(part, evaluator_scores=(score,), has_other_rewards=not whole.is_right_or_wrong)
