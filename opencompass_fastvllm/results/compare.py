"""Two models' samples, paired by the content of their questions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, Literal, NamedTuple

from opencompass_fastvllm.results.paired import LEVEL, Means, paired
from opencompass_fastvllm.results.samples import DatasetResult, ScoredSample
from opencompass_fastvllm.results.subjects import whole_benchmarks
from opencompass_fastvllm.storage.origins import changes

Pair = tuple[DatasetResult, DatasetResult]


class Comparison(NamedTuple):
    """Two scores on the paired questions, in points. docs/compare.md describes each field."""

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
    unit: Literal["points", "reward"] = "points"

    def as_json(self) -> dict[str, Any]:
        digits = 2 if self.unit == "points" else 6
        rounded = {
            key: round(
                value, 1 if key.startswith("tokens") else 2 if key.startswith("cut") else digits
            )
            for key, value in self._asdict().items()
            if isinstance(value, float)
        }
        return self._asdict() | rounded | {"p": float(f"{self.p:.3g}")}


def pair_up(a: Sequence[DatasetResult], b: Sequence[DatasetResult]) -> list[Pair]:
    """Pair each result, at most once, with the one that shares most of its questions."""
    overlaps = [
        (-shared, first.name != second.name, one, other)
        for one, first in enumerate(a)
        for other, second in enumerate(b)
        if _share_a_scale(first, second)
        if (shared := len(first.questions.keys() & second.questions.keys()))
    ]
    partners: dict[int, int] = {}
    for *_, one, other in sorted(overlaps):
        if one not in partners and other not in partners.values():
            partners[one] = other
    return [(a[one], b[other]) for one, other in sorted(partners.items())]


def _share_a_scale(a: DatasetResult, b: DatasetResult) -> bool:
    return a.scale == b.scale or (a.is_right_or_wrong and b.is_right_or_wrong)


def comparisons_of(pairs: Sequence[Pair]) -> list[Comparison]:
    """Compare each pair, and then each benchmark whose subjects are all paired."""
    found = [compare(a, b) for a, b in pairs]
    for benchmark, places in whole_benchmarks([a.name for a, _ in pairs]):
        subjects = [pairs[place] for place in places]
        sizes = [found[place].questions for place in places]
        weights = {
            f"{number}:{question}": weight * sum(sizes) / sizes[number]
            for number, weight in enumerate(benchmark.weights(sizes))
            for question in subjects[number][0].questions
        }
        a, b = (_all_subjects(benchmark.name, side) for side in zip(*subjects, strict=True))
        found.append(compare(a, b, weights))
    return found


def compare(
    a: DatasetResult, b: DatasetResult, weights: Mapping[str, float] | None = None
) -> Comparison:
    """Compare the questions that both have. `weights`, by question, have a mean of 1."""
    shared = [question for question in a.questions if question in b.questions]
    weights = weights or dict.fromkeys(shared, 1)
    first, second = (Means(side.means, side.repeats, side.is_right_or_wrong) for side in (a, b))
    found, scale = paired(first, second, weights), max(a.scale, b.scale)
    samples_a, samples_b = (
        [sample for question in shared for sample in side.questions[question]] for side in (a, b)
    )
    score_a, score_b = (
        scale * fmean(side.means[question] * weights[question] for question in shared)
        for side in (a, b)
    )
    verdict: Any = "cannot tell" if found.p >= LEVEL else "better" if found.mean > 0 else "worse"
    return Comparison(
        name=a.name if a.name == b.name else f"{a.name} / {b.name}",
        a=score_a,
        b=score_b,
        difference=scale * found.mean,
        low=scale * found.low,
        high=scale * found.high,
        p=found.p,
        gained=sum(b.means[question] > a.means[question] for question in shared),
        lost=sum(b.means[question] < a.means[question] for question in shared),
        verdict=verdict,
        questions=len(shared),
        only_in_a=len(a.questions) - len(shared),
        only_in_b=len(b.questions) - len(shared),
        repeats_a=a.repeats,
        repeats_b=b.repeats,
        tokens_a=_mean_tokens(samples_a),
        tokens_b=_mean_tokens(samples_b),
        cut_a=_cut_share(samples_a),
        cut_b=_cut_share(samples_b),
        settings=_settings_that_differ(a, b),
        sought=scale * found.sought,
        questions_needed=found.questions_needed,
        repeats_needed=None if _is_greedy(a) and _is_greedy(b) else found.repeats_needed,
        unit="reward" if scale == 1 else "points",
    )


def _all_subjects(name: str, subjects: Sequence[DatasetResult]) -> DatasetResult:
    samples = [
        replace(sample, question=f"{number}:{sample.question}")
        for number, subject in enumerate(subjects)
        for sample in subject.samples
    ]
    return DatasetResult(name, samples, subjects[0].origin)


def _mean_tokens(samples: Sequence[ScoredSample]) -> float | None:
    known = [sample.output_tokens for sample in samples if sample.output_tokens is not None]
    return fmean(known) if len(known) == len(samples) else None


def _cut_share(samples: Sequence[ScoredSample]) -> float | None:
    reasons = [sample.finish_reason for sample in samples]
    cut = sum(reason in ("length", "loop") for reason in reasons)
    return 100 * cut / len(samples) if all(reasons) else None


def _is_greedy(result: DatasetResult) -> bool:
    settings = result.origin.model if result.origin else {}
    return bool(settings) and not settings.get("generation_kwargs.temperature")


def _settings_that_differ(a: DatasetResult, b: DatasetResult) -> list[str] | None:
    """List the differences, or return None if a side does not record its settings."""
    if not (a.origin and a.origin.files and b.origin and b.origin.files):
        return None
    first, second = (
        {
            "the model": " + ".join(origin.paths),
            **origin.model,
            **_unwrapped(origin.dataset),
            **origin.scoring,
        }
        for origin in (a.origin, b.origin)
    )
    is_overwritten = a.origin.paths == b.origin.paths and a.origin.files != b.origin.files
    return changes(first, second) + (["the model's files changed"] if is_overwritten else [])


def _unwrapped(dataset: Mapping[str, Any]) -> dict[str, Any]:
    """Put the task's own template back in its place, so that only the user's changes differ."""
    own = "infer_cfg.prompt_template."
    if dataset.get(f"{own}type") != "OwnPrompt":
        return dict(dataset)
    kept = dataset.keys() - {f"{own}type", f"{own}question_column"}
    return {key.replace(f"{own}original.", own): dataset[key] for key in kept}
