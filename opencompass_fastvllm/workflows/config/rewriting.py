"""The changes that `fastvllm run` makes to a config. Each function yields its messages."""

from collections.abc import Iterator, MutableMapping
from typing import Any

from opencompass.models import VLLMwithChatTemplate
from opencompass.registry import MODELS, PARTITIONERS, TASKS
from opencompass.utils import model_abbr_from_cfg

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.plugin.config import all_work, is_a, is_ours, scores_answers_only
from opencompass_fastvllm.plugin.eval_task import FOR_ANSWERS, FOR_WHOLE_OUTPUTS
from opencompass_fastvllm.plugin.partitioner import DataParallelPartitioner
from opencompass_fastvllm.replicas.devices import visible_gpus
from opencompass_fastvllm.storage.saved_config import KEEP_THINKING_KEY
from opencompass_fastvllm.workflows.config import conversion
from opencompass_fastvllm.workflows.shards import SHARDING

Config = MutableMapping[str, Any]


def swap_models(config: Config, convert: bool) -> Iterator[str]:
    lists = [config["models"]]
    lists += [group["models"] for group in config.get("model_dataset_combinations") or ()]
    for models in lists:
        for index, model in enumerate(models):
            abbr, kind = model_abbr_from_cfg(model), MODELS.get(model["type"])
            converter = conversion.BY_CLASS.get(getattr(kind, "__name__", ""))
            if kind is VLLMwithChatTemplate:
                models[index] = {**model, "abbr": abbr, "type": conversion.FAST}
                yield f"{abbr}: VLLMwithChatTemplate is now VLLMFastChat"
            elif converter and convert:
                new = models[index] = converter(model) | {"abbr": abbr}
                sampling = new["generation_kwargs"] or "greedy"
                yield f"{abbr}: {kind.__name__} is now VLLMFastChat, sampling {sampling}"
            elif not is_ours(model):
                hint = "; --convert would make it a VLLMFastChat" if converter else ""
                yield f"{abbr}: left as it is{hint}"


def read_from(config: Config, path: str) -> Iterator[str]:
    if len(config["models"]) > 1:
        raise ConfigError("--path is for a config with one model. Edit the config instead.")
    for model in (*config["models"], *(work.model for work in all_work(config))):
        model.update(abbr=model_abbr_from_cfg(model), path=path)
    yield f"{config['models'][0]['abbr']}: its path is now {path}"


def use_the_pool(config: Config, workers: int | None, per_gpu: int, local: bool) -> Iterator[str]:
    ours = list(filter(is_ours, config["models"]))
    if not ours:
        return
    infer = config["infer"]
    old = infer["partitioner"]
    is_pooled = is_a(old, PARTITIONERS, DataParallelPartitioner)
    jobs = workers or old.get("num_worker") or infer["runner"].get("max_num_workers", 2)
    readers = (
        dataset.get("reader_cfg", {}) for work in all_work(config) for dataset in work.datasets
    )
    can_shard = all(isinstance(reader.get("test_range", ""), str) for reader in readers)
    if not (local or is_pooled) and jobs != 1 and can_shard:  # a pool is one job, and so one node
        if workers and "num_worker" in old:
            old["num_worker"] = workers
        yield "your partitioner is kept, so that its jobs can spread over nodes"
    else:
        new: dict[str, Any] = {"type": "opencompass_fastvllm.DataParallelPartitioner"}
        if is_pooled:
            new = dict(old)
        else:
            new |= {key: old[key] for key in old.keys() & {"keep_keys"}}
            new["num_worker"] = "auto" if local else 1
        if per_gpu > 1:
            new |= {"replicas_per_gpu": per_gpu}
        if workers:
            here = local and not new.get("ray_address")
            new |= {"num_worker": _as_many_as_fit(workers, ours, new) if here else workers}
        if new != old:
            count = new.get("num_worker", "auto")
            yield f"the partitioner is now DataParallelPartitioner, with num_worker={count!r}"
        infer["partitioner"] = new | {"preflight": False}  # the command runs it instead
    if not infer["runner"]["task"]["type"].endswith("FastInferTask"):
        infer["runner"]["task"] = {"type": "opencompass_fastvllm.FastInferTask"}
        yield f"the task is now FastInferTask, on your {infer['runner']['type'].split('.')[-1]}"


def score_whole_datasets(config: Config) -> Iterator[str]:
    """Replace a partitioner that scores in shards, since a pool writes whole datasets."""
    old = config["eval"]["partitioner"]
    if any(map(is_ours, config["models"])) and PARTITIONERS.get(old["type"]) in SHARDING:
        kept = {key: old[key] for key in old.keys() & {"keep_keys"}}
        config["eval"]["partitioner"] = {"type": "NaivePartitioner", **kept}
        yield "each dataset is scored whole, by NaivePartitioner"


def score_answers(config: Config, answers_only: bool) -> Iterator[str]:
    task = config["eval"]["runner"]["task"]
    kind = TASKS.get(task["type"])
    swaps = FOR_ANSWERS if answers_only else FOR_WHOLE_OUTPUTS
    if new := swaps.get(kind):
        task["type"] = f"{new.__module__}.{new.__name__}"
    if not answers_only:
        config[KEEP_THINKING_KEY] = True
        yield "evaluators and judges read whole outputs, thinking included"
    elif new:
        yield (
            "evaluators and judges read only the answer, and unfinished thinking reads as empty; "
            "--keep-thinking turns that off"
        )
    elif not scores_answers_only(config):
        yield f"{task['type']} is left as it is, so new rows keep their thinking apart for it"


def _as_many_as_fit(workers: int, models: list[Any], partitioner: Config) -> int | str:
    most = max(model.get("run_cfg", {}).get("num_gpus", 0) for model in models)
    if not most:
        return workers
    gpus, sharing = len(visible_gpus()), partitioner.get("replicas_per_gpu", 1)
    return (
        "auto" if workers >= gpus * sharing else int(max(1, min(workers, gpus // most * sharing)))
    )
