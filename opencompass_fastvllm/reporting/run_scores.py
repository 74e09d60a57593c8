"""The scores of one model's run: from its results files, or from its whole repeats so far."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from opencompass_fastvllm.core.digests import digest_json
from opencompass_fastvllm.errors import StorageError
from opencompass_fastvllm.origins import read_origin, results_of, scoring_family
from opencompass_fastvllm.reporting.report import FILE_NAME, Report, cut_outputs, read_report
from opencompass_fastvllm.reporting.saved_config import saved_config
from opencompass_fastvllm.scoring.results import with_results
from opencompass_fastvllm.scoring.scores import Marks, Score, combine

Entry = dict[str, Any]
Datasets = Mapping[str, Mapping[str, Any]]  # their configs, by name


def finished_scores(run_dir: Path, model: str, datasets: Datasets) -> list[Score]:
    """Of these datasets alone, which the caller has checked for stale files."""
    path = run_dir / "fastvllm" / model / FILE_NAME
    # The first release took a slash in a dataset's abbr for a folder of the model's.
    entries: dict[str, Entry] = {}
    for folder in {name.rpartition("/")[0] for name in datasets} - {""}:
        if (nested := path.parent / folder / FILE_NAME).exists():
            entries |= {f"{folder}/{k}": it for k, it in read_report(nested)["datasets"].items()}
    if path.exists():
        entries |= read_report(path)["datasets"]
    if not entries:
        return []
    marks = _marks(run_dir, {"model": model, "datasets": entries}, datasets)
    return combine(marks[name] for name in datasets)


def scores_so_far(path: Path, report: Report) -> list[Score]:
    folder = path.absolute().parent
    homes = (it for it in folder.parents if it.name == "fastvllm")
    run_dir = next((it.parent for it in homes if it / report["model"] == folder), None)
    if run_dir is None:  # a judge's report, or one that was copied out of its run
        return []
    config = saved_config(run_dir, report["invocation"])
    model, datasets = _work_of(config, report["model"])
    marks = _marks(run_dir, report, datasets)
    begun = (name for name in datasets if report["datasets"].get(name, {}).get("samples"))
    unscored = [name for name in begun if not marks[name].repeats]
    if unscored and find_spec("opencompass"):
        from opencompass_fastvllm.plugin.partial_scores import with_whole_repeats

        for name in unscored:
            marks[name] = with_whole_repeats(marks[name], run_dir, report, model, datasets[name])
    for name in _of_other_weights(report):
        marks[name] = replace(marks[name], name=f"{name} (earlier weights)")
    return combine(marks.values())


def _work_of(config: Mapping[str, Any], abbr: str) -> tuple[Mapping[str, Any], Datasets]:
    found: Mapping[str, Any] = {}
    datasets: dict[str, Mapping[str, Any]] = {}
    for combination in config.get("model_dataset_combinations") or [config]:
        for model in (it for it in combination.get("models", ()) if it.get("abbr", abbr) == abbr):
            found = {**model, "abbr": abbr}
            datasets |= {it["abbr"]: it for it in combination.get("datasets", ()) if "abbr" in it}
    return found, datasets


def _marks(run_dir: Path, report: Report, datasets: Datasets) -> dict[str, Marks]:
    entries: dict[str, list[Entry]] = defaultdict(list)
    for name, entry in sorted(report["datasets"].items()):
        entries[entry["shard_of"] or name].append(entry)
    folder = run_dir / "predictions" / report["model"]
    marks = {
        name: _from_results(run_dir, folder / f"{name}.json", name, parts, datasets.get(name))
        for name, parts in entries.items()
    }
    # A repeat that has not begun is known only by its config.
    begun = [name for name in datasets if name in marks and marks[name].family != name]
    families = {_without_names(datasets[name]): marks[name].family for name in begun}
    for name, dataset in datasets.items():
        if name not in marks or not any(it["samples"] for it in entries[name]):
            family = families.get(_without_names(dataset), name)
            marks[name] = Marks(name, family, planned_repeats=dataset.get("n", 1))
    return marks


def _without_names(config: Any) -> str:
    if isinstance(config, Mapping):
        return repr([(key, _without_names(it)) for key, it in config.items() if key != "abbr"])
    return repr(config)


def _of_other_weights(report: Report) -> set[str]:
    """A dataset may have left the config before the model changed."""

    def weights(entry: Entry) -> tuple[Any, Any]:
        return entry["settings"].get("weights"), entry["settings"].get("lora")

    known = {name: it for name, it in report["datasets"].items() if it["settings"]}
    latest = {
        weights(it)
        for it in known.values()
        if report["tasks"][it["task"]]["invocation"] == report["invocation"]
    }
    other = ((name, it) for name, it in known.items() if latest and weights(it) not in latest)
    return {it["shard_of"] or name for name, it in other}


def _from_results(
    run_dir: Path,
    predictions: Path,
    name: str,
    entries: Sequence[Entry],
    dataset: Mapping[str, Any] | None,
) -> Marks:
    results, origin = results_of(predictions, run_dir), read_origin(predictions)
    prompts, settings = [it.get("prompts") for it in entries], entries[0]["settings"]
    # Repeats may each have a seed of their own.
    alike = {key: value for key, value in settings.items() if key not in ("seed", "cap_set_by")}
    known = all(it["settings"] for it in entries)
    repeats = (dataset or (origin.dataset if origin else {})).get("n", 1)
    marks = Marks(
        name,
        family=digest_json([prompts, alike]) if all(prompts) else name,
        scoring=scoring_family(origin.scoring) if origin else "",
        planned_repeats=repeats,
        cut=sum(map(cut_outputs, entries)) if known else None,
        looping=sum(it["loops"] for it in entries) if known else None,
    )
    complete = all(it["state"] == "complete" for it in entries)
    if not (complete and results.exists()) or (origin and origin.outdates(results)):
        return marks
    try:
        found = dict(json.loads(results.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise StorageError(f"{results} is damaged ({error}). Move it away.") from error
    return with_results(marks, found, sum(it["samples"] for it in entries), repeats)
