"""Loads one model's results from a run folder, whichever release wrote it."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from opencompass_fastvllm.results.load_dataset import Scorer, StoredDataset, load_dataset
from opencompass_fastvllm.results.merging import LoadedDataset, merge_repeats
from opencompass_fastvllm.results.samples import DatasetResult
from opencompass_fastvllm.storage.report import DamagedReport, DatasetEntry, Report, read_report
from opencompass_fastvllm.storage.run_folder import RunFolder
from opencompass_fastvllm.storage.saved_config import saved_config

Config = Mapping[str, Any]


class SavedWork(NamedTuple):
    """One model's part of a config that a command saved in the run folder."""

    whole_config: Config
    model: Config
    datasets: Mapping[str, Config]


def load_run(
    run: RunFolder,
    model: str,
    datasets: Mapping[str, Config] | None = None,
    scorer: Scorer | None = None,
) -> list[DatasetResult]:
    """Load these datasets, given by name with their configs, or else all that the model has."""
    configs = saved_work(run, model).datasets if datasets is None else datasets
    report = _readable_report(run, model)
    entries = _entries_by_dataset(run, model, report, configs)
    names = list(configs)
    if datasets is None:
        shards = {name for name, entry in _entries(report).items() if entry.shard_of}
        predicted = [name for name in run.predicted_datasets(model) if name not in shards]
        names = list(dict.fromkeys([*names, *entries, *predicted]))
    stored = (
        StoredDataset(
            name, run.files(model, name), run.journals(model), configs.get(name), entries[name]
        )
        for name in names
    )
    results = merge_repeats([LoadedDataset(each, load_dataset(each, scorer)) for each in stored])
    latest = _latest_datasets(run) if datasets is None else datasets
    files = {name: run.files(model, name).prediction_parts() for name in names}
    results = [
        replace(result, group_by=_group_by(result, latest), predictions=files) for result in results
    ]
    earlier = _of_earlier_weights(report) if report and datasets is None else set()
    return [
        replace(result, name=f"{result.name} (earlier weights)")
        if earlier.intersection(result.datasets)
        else result
        for result in results
    ]


def _latest_datasets(run: RunFolder) -> dict[str, Config]:
    """Return each dataset's newest config, since a resume that generates nothing may regroup."""
    configs = (saved_config(run, invocation) for invocation in run.invocations())
    return {each.get("abbr"): each for config in configs for each in config.get("datasets", ())}


def _group_by(result: DatasetResult, configs: Mapping[str, Config]) -> tuple[str, ...]:
    return tuple(configs.get(result.datasets[0], {}).get("group_by", ()))


def is_a_datasets_folder(run: RunFolder, model: str) -> bool:
    """Tell whether a report is the first release's for datasets whose abbr has a slash."""
    abbrs, (parent, _, folder) = run.configured_abbrs(), model.rpartition("/")
    has_such_datasets = any(abbr.startswith(f"{folder}/") for abbr in abbrs)
    return parent in abbrs and model not in abbrs and has_such_datasets


def saved_work(run: RunFolder, model: str) -> SavedWork:
    """Find the model in the config of the last command that generated with it, or named it."""
    report = _readable_report(run, model)
    for invocation in [*([report.invocation] if report else []), *reversed(run.invocations())]:
        config = saved_config(run, invocation)
        found = None
        datasets: dict[str, Config] = {}
        for combination in config.get("model_dataset_combinations") or [config]:
            for candidate in combination.get("models", ()):
                if candidate.get("abbr", model) == model:
                    found = {**candidate, "abbr": model}
                    listed = combination.get("datasets", ())
                    datasets |= {each["abbr"]: each for each in listed if "abbr" in each}
        if found:
            return SavedWork(config, found, datasets)
    return SavedWork({}, {}, {})


def _readable_report(run: RunFolder, model: str) -> Report | None:
    """Read the report if there is one. A score needs only the predictions and the results."""
    try:
        return read_report(run.report(model))
    except DamagedReport:
        return None


def _entries(report: Report | None) -> dict[str, DatasetEntry]:
    return report.datasets if report else {}


def _entries_by_dataset(
    run: RunFolder, model: str, report: Report | None, configs: Mapping[str, Config]
) -> dict[str, list[DatasetEntry]]:
    reported: dict[str, DatasetEntry] = {}
    # The first release kept the report of a dataset `org/name` in the model's folder `org`.
    for folder in {name.rpartition("/")[0] for name in configs} - {""}:
        nested = _entries(_readable_report(run, f"{model}/{folder}"))
        reported |= {f"{folder}/{name}": entry for name, entry in nested.items()}
    reported |= _entries(report)
    present = {name for name in reported if run.files(model, name).predictions.exists()}
    sharded = {reported[name].shard_of for name in present} - {None}
    entries: dict[str, list[DatasetEntry]] = defaultdict(list)
    for name, entry in sorted(reported.items()):
        # A report still names a shard that was set aside and not generated again.
        if name in present or entry.shard_of not in sharded or entry.state != "complete":
            entries[entry.shard_of or name].append(entry)
    return entries


def _of_earlier_weights(report: Report) -> set[str]:
    """Name the datasets that left the config before the model's weights changed."""
    known = {name: entry for name, entry in report.datasets.items() if entry.settings}
    weights = {
        name: (entry.settings.get("weights"), entry.settings.get("lora"))
        for name, entry in known.items()
    }
    latest = {
        weights[name]
        for name, entry in known.items()
        if report.tasks[entry.task].invocation == report.invocation
    }
    return {
        known[name].shard_of or name for name in known if latest and weights[name] not in latest
    }
