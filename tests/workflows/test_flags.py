"""Nothing that the user asked for is dropped in silence."""

import json
from pathlib import Path

import pytest

from opencompass_fastvllm.storage.run_folder import RunFolder
from opencompass_fastvllm.storage.saved_config import saved_config
from tests.plugin.test_data_parallel import ECHO
from tests.plugin.test_runs import saying
from tests.support import runs
from tests.support.commands import fastvllm, run
from tests.support.runs import RUN_DIR, column, model
from tests.support.weights import write_weights


@pytest.fixture
def adapter():
    Path("adapter").mkdir()
    Path("adapter/adapter_config.json").write_text('{"r": 8}')
    write_weights(Path("adapter/adapter_model.safetensors"))
    return str(Path("adapter").absolute())


def dumped():
    [file] = Path().glob("out*/**/configs/*.py")
    return saved_config(RunFolder(file.parents[1]), file.stem)


def test_an_accelerated_model_keeps_its_adapter_and_tokenizer(
    path, engine, adapter, model_path, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    Path("own.jsonl").write_text(json.dumps(dict(question="say 1", answer="0")))
    data = ["--custom-dataset-path", Path("own.jsonl").absolute()]
    weights = ["--hf-path", path, "--peft-path", adapter, "--tokenizer-path", model_path]
    assert fastvllm("run", *weights, *data, "-a", "vllm", "--debug").exit_code == 0
    assert (engine.specs[0].lora_path, engine.specs[0].kwargs["tokenizer"]) == (adapter, model_path)
    lost = fastvllm("run", *weights, *data, "-a", "lmdeploy", "--dry-run")
    assert lost.exit_code == 1 and "without its adapter" in lost.stderr


def test_an_accelerated_model_keeps_its_template_and_names_the_rest(path):
    template = dict(round=[dict(role="HUMAN", api_role="HUMAN")])
    kind = "opencompass.models.huggingface_above_v4_33.HuggingFacewithChatTemplate"
    hf = model(path, type=kind, meta_template=template, mode="mid", run_cfg=dict(num_gpus=0))
    output = run([hf], [saying(1)], "-a", "vllm", "--dry-run", "--skip-preflight").output
    assert "under -a vllm, mode has no effect" in output, output
    assert dumped()["models"][0]["meta_template"] == template


def test_flags_beside_a_config_are_applied_or_named(path, engine, adapter):
    ignored = ["--datasets", "gsm8k_gen", "--max-out-len", "256", "--generation-kwargs", "top_k=1"]
    applied = ["--dataset-num-runs", "3", "--peft-path", adapter]
    output = run([model(path)], [saying(1)], "--debug", *applied, *ignored).stdout
    assert output.count("has no effect") == 3
    assert all(f"{flag} has no effect beside a config" in output for flag in ignored[::2])
    assert len(column("data")) == 3 and engine.specs[0].lora_path == adapter
    for models in ([ECHO], [model(path), model(path, abbr="other")]):
        assert run(models, [saying(1)], "--peft-path", adapter).exit_code == 1


def test_repeats_of_a_dataset_that_has_no_n(path, public_data, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    names = ["--hf-path", path, "-a", "vllm", "--datasets", "gsm8k_gen", "--dataset-num-runs", "4"]
    assert fastvllm("run", *names, "--dry-run", "--skip-preflight").exit_code == 0
    assert dumped()["datasets"][0]["n"] == 4


@pytest.mark.parametrize("size", [2, 5, 0.5])
def test_a_limit_takes_the_first_rows_of_a_numeric_range(path, engine, size):
    data = saying(*range(1, 21), reader=dict(test_range=size))
    run([model(path)], [data], "--debug")
    whole = column("data")
    RUN_DIR.rename("whole")
    run([model(path)], [data], "--debug", "--limit", "3")
    assert column("data") == whole[:3] != [engine.text(length) for length in (1, 2, 3)]


def test_an_abbr_with_a_slash_is_in_our_table(path, engine):
    data = saying(1) | dict(abbr="openai/gsm8k")
    result = run([model(path, abbr="org/m")], [data], "--debug")
    for output in (result.stdout, fastvllm("report", RUN_DIR).stdout):
        assert ["openai/gsm8k", "accuracy"] in [line.split()[:2] for line in output.splitlines()]

    folder = RUN_DIR / "fastvllm/org/m"
    (folder / "openai").mkdir()  # where the first release kept its journal
    (folder / "openai%2Fgsm8k.jsonl").rename(folder / "openai/gsm8k.jsonl")
    runs.predictions_path("openai/gsm8k", "org/m").unlink()
    assert run([model(path, abbr="org/m")], [data], "--debug").exit_code == 0
    assert len(engine.requests) == 1
