"""Two models' samples, paired by the content of their questions."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, Literal, NamedTuple

from opencompass_fastvllm.results.paired import LEVEL, Means, paired
from opencompass_fastvllm.results.samples import DatasetResult, ScoredSample
from opencompass_fastvllm.storage.origins import changes


class Comparison(NamedTuple):
    """Of the paired questions, in points. docs/compare.md describes each field."""

    name: str
    a: float
    b: float
    difference: float
    low: float
    high: float
    p: float
    gained: int
    lost: int
    verdict: Literal["better", "worse", "cannot tell"]
    questions: int
    only_in_a: int
    only_in_b: int
    repeats_a: int
    repeats_b: int
    tokens_a: float | None
    tokens_b: float | None
    cut_a: float | None
    cut_b: float | None
    settings: list[str] | None
    sought: float
    questions_needed: int
    repeats_needed: int | None


def pair_up(
    a: Sequence[DatasetResult], b: Sequence[DatasetResult]
) -> list[tuple[DatasetResult, DatasetResult]]:
    """Each sheet with the one that shares most of its questions, and at most once."""
    overlaps = [
        (-shared, first.name != second.name, one, other)
        for one, first in enumerate(a)
        for other, second in enumerate(b)
        if (shared := len(first.questions.keys() & second.questions.keys()))
    ]
    partners: dict[int, int] = {}
    for *_, one, other in sorted(overlaps):
        if one not in partners and other not in partners.values():
            partners[one] = other
    return [(a[one], b[other]) for one, other in sorted(partners.items())]


def compare(a: DatasetResult, b: DatasetResult) -> Comparison:
    shared = [question for question in a.questions if question in b.questions]
    found = paired(Means(a.means, a.repeats), Means(b.means, b.repeats))
    samples = [[it for question in shared for it in side.questions[question]] for side in (a, b)]
    scores = [100 * fmean(side.means[question] for question in shared) for side in (a, b)]
    verdict: Any = "cannot tell" if found.p >= LEVEL else "better" if found.mean > 0 else "worse"
    return Comparison(
        name=a.name if a.name == b.name else f"{a.name} / {b.name}",
        a=round(scores[0], 2),
        b=round(scores[1], 2),
        difference=round(100 * found.mean, 2),
        low=round(100 * found.low, 2),
        high=round(100 * found.high, 2),
        p=float(f"{found.p:.3g}"),
        gained=sum(b.means[question] > a.means[question] for question in shared),
        lost=sum(b.means[question] < a.means[question] for question in shared),
        verdict=verdict,
        questions=len(shared),
        only_in_a=len(a.questions) - len(shared),
        only_in_b=len(b.questions) - len(shared),
        repeats_a=a.repeats,
        repeats_b=b.repeats,
        tokens_a=_mean_tokens(samples[0]),
        tokens_b=_mean_tokens(samples[1]),
        cut_a=_cut_share(samples[0]),
        cut_b=_cut_share(samples[1]),
        settings=_settings_that_differ(a, b),
        sought=round(100 * found.sought, 2),
        questions_needed=found.questions_needed,
        repeats_needed=None if _is_greedy(a) and _is_greedy(b) else found.repeats_needed,
    )


def _mean_tokens(samples: Sequence[ScoredSample]) -> float | None:
    known = [sample.output_tokens for sample in samples if sample.output_tokens is not None]
    return round(fmean(known), 1) if len(known) == len(samples) else None


def _cut_share(samples: Sequence[ScoredSample]) -> float | None:
    reasons = [sample.finish_reason for sample in samples]
    cut = sum(reason in ("length", "loop") for reason in reasons)
    return round(100 * cut / len(samples), 2) if all(reasons) else None


def _is_greedy(sheet: DatasetResult) -> bool:
    settings = sheet.origin.model if sheet.origin else {}
    return bool(settings) and not settings.get("generation_kwargs.temperature")


def _settings_that_differ(a: DatasetResult, b: DatasetResult) -> list[str] | None:
    """None where either has no record, as stock's predictions have none."""
    if not (a.origin and a.origin.files and b.origin and b.origin.files):
        return None
    first, second = (
        {"the model": " + ".join(origin.paths), **origin.model, **origin.dataset, **origin.scoring}
        for origin in (a.origin, b.origin)
    )
    is_overwritten = a.origin.paths == b.origin.paths and a.origin.files != b.origin.files
    return changes(first, second) + (["the model's files changed"] if is_overwritten else [])
