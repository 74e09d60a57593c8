"""Build a built-in benchmark's dataset configs from those of OpenCompass."""

import copy
import functools
from typing import Any

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.tasks.benchmark import DatasetConfig
from opencompass_fastvllm.tasks.benchmarks import BENCHMARKS
from opencompass_fastvllm.workflows.config.files import opencompass_folder, read_plain


def benchmark_datasets(name: str) -> list[dict[str, Any]]:
    """Return the configs of a benchmark's datasets, which the caller may change."""
    [benchmark] = [entry for entry in BENCHMARKS if entry.name == name]
    changes = dict(benchmark.overrides)
    if benchmark.prompt:
        changes["infer_cfg"] = _read(benchmark.prompt)[0]["infer_cfg"]
    datasets = [copy.deepcopy(dataset | changes) for dataset in _read(benchmark.config)]
    for dataset in datasets:
        dataset["infer_cfg"]["inferencer"].pop("max_out_len", None)  # too short for thinking
    if benchmark.evaluator_class:
        for dataset in datasets:
            evaluator = dataset["eval_cfg"]["evaluator"] | {"type": benchmark.evaluator_class}
            dataset["eval_cfg"] = {"evaluator": evaluator}
    return datasets


@functools.cache
def _read(config: DatasetConfig) -> list[dict[str, Any]]:
    if not (folder := opencompass_folder()):
        raise ConfigError("The built-in benchmarks need OpenCompass. See docs/install.md.")
    found = read_plain(str(folder / "configs" / "datasets" / f"{config.file}.py"))[config.variable]
    return found if isinstance(found, list) else [found]
