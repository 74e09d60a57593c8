"""The scores of one model's run: from its results files."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from opencompass_fastvllm.digests import digest_json
from opencompass_fastvllm.errors import StorageError
from opencompass_fastvllm.results.results import with_results
from opencompass_fastvllm.results.scores import Marks, Score, combine
from opencompass_fastvllm.storage.origins import read_origin, scoring_family
from opencompass_fastvllm.storage.report import DatasetEntry, read_report
from opencompass_fastvllm.storage.run_folder import DatasetFiles, RunFolder

Datasets = Mapping[str, Mapping[str, Any]]  # their configs, by name


def finished_scores(run: RunFolder, model: str, datasets: Datasets) -> list[Score]:
    """Of these datasets alone, which the caller has checked for stale files."""
    entries: dict[str, DatasetEntry] = {}
    # The first release took a slash in a dataset's abbr for a folder of the model's.
    for folder in sorted({name[: name.rfind("/") + 1] for name in datasets} | {""}, reverse=True):
        if (path := run.report(f"{model}/{folder}")).exists():
            entries |= {folder + name: entry for name, entry in read_report(path).datasets.items()}
    if not entries:
        return []
    marks = marks_of(run, model, entries, datasets)
    return combine(marks[name] for name in datasets)


def parts_by_dataset(
    run: RunFolder, model: str, reported: Mapping[str, DatasetEntry]
) -> dict[str, list[DatasetEntry]]:
    """A report still names a shard that was set aside and not made again."""
    entries: dict[str, list[DatasetEntry]] = defaultdict(list)
    present = {name for name in reported if run.files(model, name).predictions.exists()}
    wholes = {reported[name].shard_of for name in present} - {None}
    for name, entry in sorted(reported.items()):
        if name in present or entry.shard_of not in wholes or entry.state != "complete":
            entries[entry.shard_of or name].append(entry)
    return entries


def marks_of(
    run: RunFolder, model: str, reported: Mapping[str, DatasetEntry], datasets: Datasets
) -> dict[str, Marks]:
    entries = parts_by_dataset(run, model, reported)
    marks = {
        name: _from_results(run.files(model, name), name, parts, datasets.get(name))
        for name, parts in entries.items()
    }
    # A repeat that has not begun is known only by its config.
    begun = [name for name in datasets if name in marks and marks[name].family != name]
    families = {_without_names(datasets[name]): marks[name].family for name in begun}
    for name, dataset in datasets.items():
        if name not in marks or not any(it.samples for it in entries[name]):
            family = families.get(_without_names(dataset), name)
            marks[name] = Marks(name, family, planned_repeats=dataset.get("n", 1))
    return marks | _apart_by_golds(run, model, marks)


def _apart_by_golds(run: RunFolder, model: str, marks: Mapping[str, Marks]) -> dict[str, Marks]:
    """The same prompts with other golds, as after labels were corrected, are not repeats."""
    families: dict[str, list[str]] = defaultdict(list)
    for name, it in marks.items():
        if run.files(model, name).predictions.exists() or it.repeats:
            families[it.family].append(name)
    apart: dict[str, Marks] = {}
    for family, names in families.items():
        if len(names) == 1:
            continue
        golds = {name: _golds(run.files(model, name), marks[name]) for name in names}
        known = {name: digest for name, digest in golds.items() if digest}
        if len(set(known.values())) > 1:
            apart |= {name: replace(marks[name], family=family + known[name]) for name in known}
    return apart


class _Gold(msgspec.Struct):
    gold: Any = None


def _golds(files: DatasetFiles, marks: Marks) -> str | None:
    """A digest of one repeat's, if they can be read."""
    try:
        parts = [
            msgspec.json.decode(part.read_bytes(), type=dict[str, _Gold])
            for part in files.prediction_parts()
        ]
    except (OSError, msgspec.MsgspecError):
        return None
    golds = [row.gold for part in parts for row in part.values()]
    return digest_json(golds[: len(golds) // marks.planned_repeats]) if golds else None


def _without_names(config: Any) -> str:
    if isinstance(config, Mapping):
        return repr([(key, _without_names(it)) for key, it in config.items() if key != "abbr"])
    return repr(config)


def _from_results(
    files: DatasetFiles,
    name: str,
    entries: Sequence[DatasetEntry],
    dataset: Mapping[str, Any] | None,
) -> Marks:
    results, origin = files.results, read_origin(files.predictions)
    prompts, settings = [it.prompts for it in entries], entries[0].settings
    # Repeats may each have a seed of their own.
    alike = {key: value for key, value in settings.items() if key not in ("seed", "cap_set_by")}
    known = all(it.settings for it in entries)
    repeats = (dataset or (origin.dataset if origin else {})).get("n", 1)
    marks = Marks(
        name,
        family=digest_json([prompts, alike]) if all(prompts) else name,
        scoring=scoring_family(origin.scoring) if origin else "",
        planned_repeats=repeats,
        cut=sum(entry.cut_outputs for entry in entries) if known else None,
        looping=sum(it.loops for it in entries) if known else None,
    )
    complete = all(it.state == "complete" for it in entries)
    if not (complete and results.exists()) or (origin and origin.outdates(results)):
        return marks
    try:
        found = dict(json.loads(results.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise StorageError(f"{results} is damaged ({error}). Move it away.") from error
    return with_results(marks, found, sum(it.samples for it in entries), repeats)
