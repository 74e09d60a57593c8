"""The one rule for which datasets are repeats of one another, and their merging."""

import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from opencompass_fastvllm.results.load_dataset import StoredDataset, load_journal
from opencompass_fastvllm.results.samples import DatasetResult, ScoredSample
from opencompass_fastvllm.storage.origins import Origin, scoring_family


class LoadedDataset(NamedTuple):
    stored: StoredDataset
    result: DatasetResult


def merge_repeats(datasets: Sequence[LoadedDataset]) -> list[DatasetResult]:
    groups: list[list[LoadedDataset]] = []
    # Finished datasets come first, so that each group is judged by what its files hold.
    for dataset in sorted(datasets, key=lambda dataset: _rank(dataset.result)):
        if group := next((group for group in groups if _are_repeats(group[0], dataset)), None):
            group.append(dataset)
        else:
            groups.append([dataset])
    order = {dataset.stored.name: place for place, dataset in enumerate(datasets)}
    groups = [sorted(group, key=lambda dataset: order[dataset.stored.name]) for group in groups]
    groups.sort(key=lambda group: order[group[0].stored.name])
    names = _distinct_names([[dataset.result.name for dataset in group] for group in groups])
    return [_merged(name, group) for name, group in zip(names, groups, strict=True)]


def _rank(result: DatasetResult) -> tuple[bool, bool]:
    return bool(result.unfinished), not result.evaluator_scores


def _are_repeats(first: LoadedDataset, second: LoadedDataset) -> bool:
    """Repeats have the same questions, the same settings but for the seed, and the same grading."""
    a, b = first.result, second.result
    scores = a.evaluator_scores + b.evaluator_scores
    if len({(score.metric, score.questions) for score in scores}) > 1:
        return False
    reported = [_without(dataset.stored.settings, "seed") for dataset in (first, second)]
    if all(reported) and reported[0] != reported[1]:
        return False
    if a.unfinished or b.unfinished or not (a.samples and b.samples):
        # There are no prompts and golds to compare, so the configs must vouch for them.
        configs = [_without(dataset.stored.config, "abbr") for dataset in (first, second)]
        return bool(configs[0]) and configs[0] == configs[1]
    origins = [result.origin or Origin() for result in (a, b)]
    # The report's settings come first, since releases spell the same origin differently.
    same_settings = all(reported) or _settings_of(origins[0]) == _settings_of(origins[1])
    return (
        a.questions.keys() == b.questions.keys()
        and same_settings
        and scoring_family(origins[0].scoring) == scoring_family(origins[1].scoring)
    )


def _settings_of(origin: Origin) -> list[Mapping[str, Any]]:
    model = {key: value for key, value in origin.model.items() if not key.endswith(".seed")}
    inference = {key: origin.dataset[key] for key in origin.dataset if key.startswith("infer_cfg.")}
    return [origin.files, model, inference]


def _without(config: Any, left_out: str) -> Any:
    if not isinstance(config, Mapping):
        return config
    return {key: _without(value, left_out) for key, value in config.items() if key != left_out}


def _merged(name: str, group: Sequence[LoadedDataset]) -> DatasetResult:
    results = [dataset.result for dataset in group]
    if len(results) == 1 and not results[0].unfinished:
        return results[0]
    finished = [dataset for dataset in group if not dataset.result.unfinished]
    is_mixed = finished and any(result.unfinished and result.samples for result in results)
    known = _by_journal_question(finished[0]) if is_mixed else {}
    counters: dict[str, Iterator[int]] = defaultdict(itertools.count)
    samples = []
    for sample in (sample for result in results for sample in result.samples):
        asked = known.get(sample.question, sample)
        samples.append(
            replace(
                sample,
                question=asked.question,
                repeat=next(counters[asked.question]),
                prompt=asked.prompt,
                images=asked.images,
                gold=asked.gold,
            )
        )
    tokens = [result.prompt_tokens for result in results]
    return DatasetResult(
        name,
        samples,
        finished[0].result.origin if finished else None,
        datasets=tuple(dataset for result in results for dataset in result.datasets),
        evaluator_scores=tuple(score for result in results for score in result.evaluator_scores),
        planned_repeats=sum(result.planned_repeats for result in results),
        unfinished=frozenset(dataset for result in results for dataset in result.unfinished),
        prompt_tokens=None if None in tokens else sum(filter(None, tokens)),
    )


def _by_journal_question(finished: LoadedDataset) -> dict[str, ScoredSample]:
    """Index a finished repeat's samples as a journal names them, to lend prompts to the rest."""
    by_row = {sample.row: sample for sample in finished.result.samples}
    journal = load_journal(finished.stored).samples
    return {sample.question: by_row[sample.row] for sample in journal if sample.row in by_row}


def _distinct_names(groups: Sequence[list[str]]) -> list[str]:
    """Name each group by its common prefix. `run0_aime` and `run0_math` cannot both give `run*`."""
    shared = [
        f"{os.path.commonprefix(group) or min(group)}*" if group[1:] else group[0]  # noqa: RUF071
        for group in groups
    ]
    uses = Counter(shared)
    return [
        name if uses[name] == 1 or len(group) == 1 else f"{min(group)} and {len(group) - 1} more"
        for name, group in zip(shared, groups, strict=True)
    ]
