"""Makes a stock partitioner that shards safe to keep.

It remembers sizes by abbr alone, across configs, and takes any shard's file as done.
"""

import re
from pathlib import Path
from typing import Any

from mmengine.config import ConfigDict
from opencompass.partitioners import NumWorkerPartitioner, SizePartitioner
from opencompass.registry import PARTITIONERS
from opencompass.utils import dataset_abbr_from_cfg

from opencompass_fastvllm.digests import digest_json
from opencompass_fastvllm.files import write_json
from opencompass_fastvllm.plugin import staleness
from opencompass_fastvllm.plugin.config import Work, all_work, files_of, is_a, our_work
from opencompass_fastvllm.plugin.rows import RANGE
from opencompass_fastvllm.storage.origins import SUFFIX, read_origin
from opencompass_fastvllm.storage.run_folder import RunFolder
from opencompass_fastvllm.workflows.config.limits import unranged_size

SHARDING = (NumWorkerPartitioner, SizePartitioner)


def prepare_shards(config: dict[str, Any], run: RunFolder, dry_run: bool) -> None:
    given = config["infer"]["partitioner"]
    if not (our_work(config) and is_a(given, PARTITIONERS, SHARDING)):
        return
    unfinished = {
        dataset_abbr_from_cfg(dataset): dataset
        for model, datasets, _ in all_work(config)
        for dataset in datasets
        if not files_of(run, model, dataset).predictions.exists()
    }
    sizes = {name: unranged_size(dataset) for name, dataset in unfinished.items()}
    write_json(file := Path(".cache", f"dataset_size_{digest_json(sizes)}.json"), sizes)
    given["dataset_size_path"] = str(file)
    given.pop("force_rebuild", None)  # which would apply a dataset's range twice
    partitioner = PARTITIONERS.build({**given, "out_dir": str(run.predictions)})
    for model, datasets, _ in our_work(config):
        for dataset in datasets:
            if made := _shards_made(run, model, dataset):
                wanted = Work(model, partitioner.split_dataset(ConfigDict(dataset)))
                if all(_is_wanted(shard, run, wanted) for shard in made):
                    staleness.refuse_stale([wanted], run, dry_run=dry_run)
                elif not dry_run:  # the journal fills the new ones
                    results = files_of(run, model, dataset).results_and_verdicts()
                    run.set_aside([*results, *made, *(it.with_suffix(SUFFIX) for it in made)])


def _shards_made(run: RunFolder, model: Any, dataset: Any) -> list[Path]:
    """An interrupted run may have finished any of them."""
    whole = files_of(run, model, dataset).predictions
    name = re.compile(rf"{re.escape(whole.stem)}_\d+")
    found = [file for file in whole.parent.glob("*.json") if name.fullmatch(file.stem)]
    datasets = {Path(abbr).name for abbr in run.configured_abbrs()} if found else set()
    return [] if whole.exists() else [file for file in found if file.stem not in datasets]


def _is_wanted(file: Path, run: RunFolder, wanted: Work) -> bool:
    if not ((origin := read_origin(file)) and origin.files):  # stock records nothing
        return True
    return any(
        files_of(run, wanted.model, shard).predictions == file
        and shard["reader_cfg"]["test_range"] == origin.dataset.get(RANGE)
        for shard in wanted.datasets
    )
