"""Each example, as OpenCompass loads it, with only the model and its whereabouts swapped."""

import json
from pathlib import Path
from types import SimpleNamespace

import pandas
import pytest
from mmengine.config import Config

from opencompass_fastvllm import DataParallelPartitioner
from tests.support import runs
from tests.support.fake_server import FakeServer
from tests.support.pictures import ask, picture

CONFIGS = Path(__file__).parents[2] / "configs"


def load(name, **model):
    Config.fromfile(CONFIGS / name, format_python_code=False).dump("dumped.py")
    config = Config.fromfile("dumped.py").to_dict()
    config["models"][0].update(abbr="m", **model)
    return {key: config[key] for key in ("models", "datasets", "infer") if key in config}


def test_server(path, engine, public_data):
    server = FakeServer(engine.script, path)
    config = load("server.py", path=path, servers=[server.url])
    config["datasets"][0]["reader_cfg"]["test_range"] = "[0:2]"
    runs.opencompass(**config, mode="all")
    server.stop()
    assert len(server.bodies) == 2 and "accuracy" in runs.results("math-500")


def test_ray_cluster_asks_the_driver_for_no_gpu():
    config = Config(load("ray_cluster.py") | dict(work_dir="w"))
    options = {key: value for key, value in config.infer.partitioner.items() if key != "type"}
    [task] = DataParallelPartitioner("w/predictions", **options)(config)
    assert task.models[0].run_cfg.num_gpus == 0
    assert task.models[0]["_layout"] == dict(
        replicas=None, gpus_each=1, per_gpu=1, ray_address="auto", beside_others=False
    )


def test_own_images(vision, engine, monkeypatch):
    rows = [
        dict(messages=ask(image), answer=engine.text(3)) for image in (picture("red"), "gone.png")
    ]
    Path("my.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    monkeypatch.setenv("IMAGES", "my.jsonl")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    runs.opencompass(**load("qwen3_vl_4b_own_images.py", path=vision), mode="all")
    assert runs.results("my-images")["accuracy"] == 50
    assert engine.specs[0].kwargs["mm_processor_kwargs"] == dict(max_pixels=778_240)


def test_mmbench_reaches_a_score_in_spite_of_a_bad_image(vision, engine, monkeypatch):
    """OpenCompass's dataset and evaluator are real. VLMEvalKit, behind them, is a stand-in."""
    from opencompass.datasets.vlmevalkit import dataset
    from opencompass.evaluator import vlmevalkit as evaluator

    Path("broken.png").write_text("no picture")
    files, scored = [picture("red"), str(Path("broken.png").absolute())], []
    kit = SimpleNamespace(
        data=pandas.DataFrame(dict(index=[0, 1], answer=["A", "B"])),
        build_prompt=lambda row: [
            dict(type="image", value=files[row["index"]]),
            dict(type="text", value="Which?"),
        ],
        evaluate=lambda file: dict(accuracy=0.5),
        report_primary_metric=dict,
    )
    for module in (dataset, evaluator):
        monkeypatch.setattr(module, "build_vlmeval_dataset", lambda *args: kit)
    monkeypatch.setattr(evaluator, "_flatten_vlmeval_metrics", dict)
    monkeypatch.setattr(
        pandas.DataFrame, "to_excel", lambda frame, *_, **__: scored.extend(frame.prediction)
    )
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2,3,4,5,6,7")
    runs.opencompass(**load("qwen3_vl_8b_mmbench.py", path=vision), mode="all")
    assert scored == [engine.text(3), "(unanswered)"] and len(engine.replicas) == 8
    assert runs.results("MMBench_DEV_EN")["accuracy"] == pytest.approx(50)
