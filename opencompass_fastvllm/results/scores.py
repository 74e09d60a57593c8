"""A dataset's marks, and the score of all the datasets that are repeats of one another."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from statistics import fmean
from typing import NamedTuple

from opencompass_fastvllm.results import intervals


@dataclass(frozen=True)
class Marks:
    name: str
    family: str  # the same for repeats
    scoring: str = ""  # and so is this, once they are scored
    metric: str = ""
    value: float = 0.0
    questions: int = 0
    repeats: int = 0  # those that were scored
    planned_repeats: int = 1
    means: Sequence[float] | None = None  # for each question, if the evaluator gives them
    verdicts: Sequence[bool] | None = None  # the same, for each row of the predictions
    answers: Sequence[object] | None = None  # what was extracted from each row
    is_percentage: bool = True
    cut: int | None = None
    looping: int | None = None
    unextracted: int | None = None
    unboxed: int = 0
    judges_cut: int = 0


class Score(NamedTuple):
    name: str
    datasets: list[str]
    metric: str
    score: float | None  # None until a repeat is whole
    low: float | None
    high: float | None
    questions: int
    repeats: int
    planned_repeats: int
    cut: int | None
    looping: int | None
    unextracted: int | None
    unboxed: int = 0
    judges_cut: int = 0

    @property
    def partial(self) -> bool:
        return self.repeats < self.planned_repeats


def combine(marks: Iterable[Marks]) -> list[Score]:
    families: dict[str, list[Marks]] = defaultdict(list)
    for it in marks:
        families[it.family].append(it)
    scores = [score for family in families.values() for score in _scores(family)]
    names = distinct_names([score.datasets for score in scores])
    return [score._replace(name=name) for score, name in zip(scores, names, strict=True)]


def pooled(name: str, scores: Sequence[Score]) -> Score:
    """Over all the questions of a benchmark's subjects, which each have a score."""
    questions = sum(part.questions for part in scores)
    value = sum((part.score or 0) * part.questions for part in scores) / questions
    low, high = (round(100 * end, 2) for end in intervals.wilson(value / 100, questions))
    counts = {
        key: _total([getattr(part, key) for part in scores])
        for key in ("cut", "looping", "unextracted")
    }
    first = scores[0]
    return Score(
        name, [dataset for part in scores for dataset in part.datasets], first.metric,
        round(value, 2), low, high, questions, first.repeats, first.planned_repeats,
        counts["cut"], counts["looping"], counts["unextracted"],
    )  # fmt: skip


def _scores(family: list[Marks]) -> list[Score]:
    scored = [it for it in family if it.repeats]
    ways = {(it.scoring, it.metric, it.questions) for it in scored}
    if len(ways) > 1:
        apart = (
            [it for it in scored if (it.scoring, it.metric, it.questions) == way]
            for way in sorted(ways)
        )
        groups = [*apart, [it for it in family if not it.repeats]]
        return [score for group in groups if group for score in _scores(group)]
    names, repeats = [it.name for it in family], sum(it.repeats for it in scored)
    planned = sum(it.planned_repeats for it in family)
    if not scored:
        return [
            Score(_shared_name(names), names, "", None, None, None, 0, 0, planned, None, None, None)
        ]
    value = sum(it.value * it.repeats for it in scored) / repeats
    low, high = _interval(scored, value, repeats)
    return [
        Score(
            *(_shared_name(names), names, scored[0].metric, round(value, 2), low, high),
            *(scored[0].questions, repeats, planned),
            cut=_total([it.cut for it in scored]),
            looping=_total([it.looping for it in scored]),
            unextracted=_total([it.unextracted for it in scored]),
            unboxed=sum(marks.unboxed for marks in scored),
            judges_cut=sum(marks.judges_cut for marks in scored),
        )
    ]


def _interval(scored: list[Marks], value: float, repeats: int) -> tuple[float | None, float | None]:
    weighted = [[mean * it.repeats for mean in it.means] for it in scored if it.means]
    if len(weighted) == len(scored):
        means = [fmean(marks) * len(scored) / repeats for marks in zip(*weighted, strict=True)]
        low, high = intervals.over_questions([round(mean, 9) for mean in means], repeats)
    elif scored[0].is_percentage and scored[0].questions:
        low, high = intervals.wilson(value / 100, scored[0].questions)  # the widest it can be
    else:
        return None, None
    return round(100 * low, 2), round(100 * high, 2)


def _total(counts: list[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))


def distinct_names(groups: Sequence[list[str]]) -> list[str]:
    """The repeats of `run0_aime` and those of `run0_math` cannot both be `run*`."""
    shared = list(map(_shared_name, groups))
    uses = Counter(shared)
    return [
        name if uses[name] == 1 or len(group) == 1 else f"{min(group)} and {len(group) - 1} more"
        for name, group in zip(shared, groups, strict=True)
    ]


def _shared_name(names: list[str]) -> str:
    if len(names) == 1:
        return names[0]
    shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    return f"{''.join(letters[0] for letters in shared) or min(names)}*"
