"""Gives OpenCompass's sharding partitioners the true size of each dataset.

They remember sizes by abbr alone, across configs, so a trial's size would cut a whole run short.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mmengine.config import ConfigDict
from opencompass.partitioners import NumWorkerPartitioner, SizePartitioner
from opencompass.registry import PARTITIONERS
from opencompass.utils import dataset_abbr_from_cfg

from opencompass_fastvllm.digests import digest_json
from opencompass_fastvllm.files import write_json
from opencompass_fastvllm.workflows.config.limits import unranged_size

SHARDING = (NumWorkerPartitioner, SizePartitioner)


def with_true_sizes(partitioner: dict[str, Any], datasets: Iterable[Any]) -> dict[str, Any]:
    """Return a copy of the partitioner's config, with a size file of its own."""
    by_name = {dataset_abbr_from_cfg(dataset): dataset for dataset in datasets}
    sizes = {name: unranged_size(dataset) for name, dataset in by_name.items()}
    write_json(file := Path(".cache", f"dataset_size_{digest_json(sizes)}.json"), sizes)
    sized = partitioner | {"dataset_size_path": str(file)}
    sized.pop("force_rebuild", None)  # which would apply a dataset's range twice
    return sized


def shards_of(partitioner: dict[str, Any], dataset: Any) -> list[Any]:
    """Return the configs of the shards that the partitioner cuts the dataset into."""
    built = PARTITIONERS.build(with_true_sizes(partitioner, [dataset]) | {"out_dir": ""})
    return list(built.split_dataset(ConfigDict(dataset)))
