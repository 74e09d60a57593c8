import subprocess
import sys
from pathlib import Path

import pytest
from mmengine.config import Config

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.plugin import task_main
from opencompass_fastvllm.plugin.task import FastInferTask
from opencompass_fastvllm.plugin.task_main import start_engines
from opencompass_fastvllm.replicas import caches
from tests.plugin.test_runs import saying
from tests.support.runs import eventually, model

LAYOUT = dict(replicas=2, gpus_each=0)


def task_config(path, datasets, **options):
    entry = model(path, **options) | dict(_layout=LAYOUT)
    return Config(dict(models=[entry], datasets=[datasets], work_dir="run"))


def starts_at_once(config):
    return FastInferTask(config).get_command("task.py", "{task_cmd}").endswith("--start")


def test_the_model_takes_over_the_engines_that_were_started_for_it(path, engine):
    config = task_config(path, [saying(3, abbr="a"), saying(4, abbr="b")])
    assert starts_at_once(config)
    started = start_engines(config)
    eventually(lambda: len(engine.replicas) == 2)

    task = FastInferTask(config)
    task.run()
    assert task.model.chat_model.pool is started and len(engine.replicas) == 2
    assert len(list(Path("run/predictions").glob("*/*.json"))) == 2


def test_no_engine_starts_early_if_it_might_be_the_wrong_one_or_not_needed(path):
    two = [saying(3, abbr="a"), saying(4, abbr="b")]
    scored = saying(4, abbr="b")
    scored["infer_cfg"]["inferencer"] = dict(type="PPLInferencer")
    assert not starts_at_once(task_config(path, two[:1]))
    assert not starts_at_once(task_config(path, [two[0], scored]))

    config = task_config(path, two)
    journals = Path("run/fastvllm", config.models[0].abbr)
    journals.mkdir(parents=True)
    (journals / "a.jsonl").touch()
    assert not starts_at_once(config)


@pytest.mark.parametrize(
    "options", [dict(model_kwargs=dict(max_num_seqs=-1)), dict(model_kwargs="fast")]
)
def test_bad_settings_are_left_for_the_model_to_explain(path, engine, options):
    config = task_config(path, [saying(3, abbr="a"), saying(4, abbr="b")], **options)
    assert start_engines(config) is None and not engine.replicas
    with pytest.raises(ConfigError, match=r"model_kwargs.*cannot work"):
        FastInferTask(config).run()


def test_the_head_start_needs_none_of_the_slow_imports():
    program = (
        f"import sys, {task_main.__name__} as main\n"
        "main.start_engines(dict(models=[dict(path='/none')], datasets=[[]], work_dir='.'))\n"
        "print(*{'vllm', 'opencompass.models', 'opencompass.tasks'} & set(sys.modules), end='')"
    )
    assert subprocess.check_output([sys.executable, "-c", program]) == b""


def test_replicas_share_only_the_compiled_files_that_are_written_atomically(monkeypatch, tmp_path):
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path / "vllm"))
    first, second = caches.own_root(1), caches.own_root(2)
    for own in (first, second, first):
        caches.link_shared_parts(own)
    (first / "torch_compile_cache/torch_aot_compile/model").touch()
    (first / "torch_compile_cache/index").touch()
    for root in (second, tmp_path / "vllm"):
        assert (root / "torch_compile_cache/torch_aot_compile/model").exists()
        assert not (root / "torch_compile_cache/index").exists()
