import json
import os
import re
import shutil
from pathlib import Path

import pytest
from mmengine.config import Config

from opencompass_fastvllm import DataParallelPartitioner, FastInferTask
from opencompass_fastvllm.errors import ConfigError, FastVLLMError
from tests.plugin.test_runs import saying
from tests.support.runs import (
    RUN_DIR,
    column,
    eventually,
    model,
    opencompass,
    pooled,
    predictions_path,
    report,
)

ECHO = dict(type="tests.support.echo.EchoModel", abbr="echo", path="-", batch_size=2, max_out_len=5)


def gpus(path, count=1, **options):
    return model(path, run_cfg=dict(num_gpus=count), **options)


def partition(models, datasets, infer, **extra):
    options = {key: value for key, value in infer["partitioner"].items() if key != "type"}
    config = Config(dict(models=models, datasets=datasets, infer=infer, work_dir="w", **extra))
    return DataParallelPartitioner("w/predictions", **options)(config)


def test_all_datasets_are_in_flight_on_all_replicas(path, engine):
    engine.options["gate"] = lambda _: len(engine.requests) >= 12
    datasets = [saying(*range(k, k + 4), abbr=f"set{k}") for k in range(3)]
    opencompass([model(path)], datasets, infer=pooled(2))
    for k in range(3):
        assert column(f"set{k}") == [engine.text(length) for length in range(k, k + 4)]
    samples = [replica["samples"] for replica in report()["replicas"]]
    assert sum(samples) == report()["generated_samples"] == 12 and min(samples) > 0
    assert len(engine.replicas) == 2 and all(replica.closed for replica in engine.replicas)


def test_a_dataset_is_written_while_another_still_runs(path, engine):
    datasets = [saying(900, abbr="aime"), saying(2, abbr="short")]
    engine.options["gate"] = lambda replica: (
        len(replica.requests) == 2
        and (replica.generated < 300 or predictions_path("short").exists())
    )
    opencompass([model(path, max_out_len=999)], datasets, infer=pooled(1))
    assert column("aime") == [engine.text(900)]


def test_a_dataset_that_fails_to_load_is_reported_and_the_rest_finish(path, engine):
    datasets = [saying(1, abbr="aime") | dict(path="/no/such.jsonl"), saying(2)]
    with pytest.raises(FastVLLMError, match=r"(?s)1 of 2 datasets failed.*aime: .*such\.jsonl"):
        opencompass([model(path)], datasets, infer=pooled(2))
    assert column("data") == [engine.text(2)]
    assert "such.jsonl" in report()["datasets"]["aime"]["error"]


def test_resume_with_other_workers_and_nothing_left_starts_no_engine(path, engine):
    opencompass([model(path)], [saying(1, 2, 3)], infer=pooled(2))
    opencompass([model(path)], [saying(1, 2, 3)], infer=pooled(3))
    shutil.rmtree(RUN_DIR / "predictions")
    opencompass([model(path)], [saying(1, 2, 3)], infer=pooled(3))
    assert len(engine.replicas) == 2 and report()["resumed_samples"] == 3


def test_few_shot_examples_do_not_depend_on_other_datasets(path, engine):
    def few_shot(abbr):
        data = saying(*range(30), abbr=abbr)
        example = dict(type="PromptTemplate", template="</E>{question}", ice_token="</E>")
        retriever = dict(type="opencompass.openicl.RandomRetriever", ice_num=3)
        data["infer_cfg"].update(ice_template=example, prompt_template=example, retriever=retriever)
        return data

    opencompass([model(path)], [few_shot(abbr) for abbr in "abc"], infer=pooled(1))
    assert column("a", "origin_prompt") == column("b", "origin_prompt")
    assert column("a", "origin_prompt") == column("c", "origin_prompt")


def test_what_stock_left_is_adopted_once_and_counted_as_unverified(path, engine):
    def row(length, text):
        return dict(origin_prompt=[dict(role="HUMAN", prompt=f"say {length}\n")], prediction=text)

    folder = predictions_path("data").parent
    folder.mkdir(parents=True)
    (folder / "data_1.json").write_text(json.dumps({"0": row(2, "shard"), "1": row(9, "gone")}))
    (folder / "data_7.json").write_text(json.dumps({"0": row(3, "another dataset")}))
    checkpoint = json.dumps(dict(idx="0", **row(1, "check\u2028point")), ensure_ascii=False)
    (folder / "tmp_data_0.jsonl").write_text(checkpoint + '\n{"idx": "1", "origin')
    opencompass([model(path)], [saying(1, 2, 3, n=2), saying(3, abbr="data_7")], infer=pooled(2))

    fresh = [engine.text(length) for length in (3, 1, 2, 3)]
    assert column("data") == ["check\u2028point", "shard", *fresh]
    assert column("data_7") == ["another dataset"]
    entries = report()["datasets"]
    assert [entries[name]["unverified_samples"] for name in ("data", "data_7")] == [2, 1]


def test_the_partitioner_works_with_the_stock_task(path, engine):
    infer = pooled(2, task="opencompass.tasks.OpenICLInferTask")
    opencompass([model(path)], [saying(*range(8)), saying(*range(8), abbr="next")], infer=infer)
    assert column("next") == [engine.text(length) for length in range(8)]
    assert len(engine.replicas) == len(report()["replicas"]) == 2


def test_other_models_are_sharded_and_run_as_under_stock(path, engine):
    opencompass([ECHO, model(path)], [saying(*range(40))], infer=pooled(2))
    assert column("data_1", model="echo") == ["batch of 2"] * 20
    assert len(column("data")) == 40


def test_dry_run_starts_nothing(path, engine):
    opencompass([model(path)], [saying(1)], "--dry-run", infer=pooled(2))
    assert not engine.replicas and not (RUN_DIR / "fastvllm").exists()


@pytest.mark.parametrize(
    ("visible", "each", "options", "expected"),
    [
        ("6,7", 1, {}, ["6", "7"]),
        ("7, 5,3,1,0", 2, {}, ["7,5", "3,1"]),
        ("GPU-ab12,GPU-cd34", 1, {}, ["GPU-ab12", "GPU-cd34"]),
        ("4,5", 1, dict(replicas_per_gpu=2), ["4", "4", "5", "5"]),
    ],
)
def test_each_replica_gets_its_own_gpus(
    path, engine, monkeypatch, visible, each, options, expected
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setenv("VLLM_PORT", "20000")
    engine.options["gate"] = lambda _: len(engine.replicas) == len(expected)
    opencompass([gpus(path, each)], [saying(1)], infer=pooled("auto", **options))
    assert sorted(env["CUDA_VISIBLE_DEVICES"] for env in engine.environments) == sorted(expected)
    for name in ("VLLM_PORT", "VLLM_CACHE_ROOT"):
        assert len({env.get(name) for env in engine.environments}) == len(expected)
    assert engine.specs[0].kwargs.get("gpu_memory_utilization") == (0.45 if options else None)


def test_uuids_become_indices_for_local_runner(path, monkeypatch, install_gpus):
    install_gpus("NVIDIA L20", 46068, [0, 0])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-11")
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "FASTEST_FIRST")
    partition([gpus(path)], [saying(1)], pooled("auto"))
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "1"
    assert os.environ["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"


@pytest.mark.parametrize(
    ("workers", "options", "message"),
    [
        (3, {}, "need 3 GPUs, but 2 are visible"),
        ("auto", dict(count=4), "need 4 GPUs, but 2 are visible"),
        (0, {}, "num_worker=0"),
        (2, dict(model_kwargs=dict(tensor_parallel_size=2)), "Set num_gpus=2"),
    ],
)
def test_layouts_that_cannot_work(path, engine, monkeypatch, workers, options, message):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "6,7")
    with pytest.raises(ConfigError, match=message):
        opencompass([gpus(path, **options)], [saying(1)], infer=pooled(workers))
    assert not engine.replicas


def test_slurm_is_asked_for_every_replicas_gpus(path, monkeypatch, tmp_path):
    srun = tmp_path / "srun"
    srun.write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/asked')
    srun.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    slurm = dict(type="opencompass.runners.SlurmRunner", partition="gpu", retry=0)
    opencompass([gpus(path, 2)], [saying(1)], infer=pooled(4, runner=slurm))
    asked = eventually(Path(tmp_path, "asked").read_text)
    assert "--gres=gpu:8" in asked and re.search(r"-m \S+\.task_main \S+ 4 2 1 0\b", asked)
    with pytest.raises(ConfigError, match="Give num_worker a number"):
        opencompass([gpus(path, 2)], [saying(1)], infer=pooled("auto", runner=slurm))


def test_combinations_give_one_task_for_each_model(path):
    first, second = model(path), model(path, abbr="second")
    a, b = saying(1, abbr="a"), saying(1, abbr="b")
    combinations = [
        dict(models=[first, second], datasets=[a]),
        dict(models=[first], datasets=[a, b]),
    ]
    tasks = partition([first, second], [a, b], pooled(2), model_dataset_combinations=combinations)
    assert [FastInferTask(task).name for task in tasks] == [
        "FastInfer[m/a,m/b]",
        "FastInfer[second/a]",
    ]
    with pytest.raises(ConfigError, match="Two different datasets are both called 'a'"):
        partition([first], [a, b | dict(abbr="a")], pooled(2))
