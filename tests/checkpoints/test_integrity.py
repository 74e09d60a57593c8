import json
import zipfile
from pathlib import Path

from opencompass_fastvllm.checkpoints.integrity import flaws
from tests.support.weights import write_weights


def test_each_stage_of_a_checkpoint_being_written():
    folder = Path()
    assert flaws(folder) == ["config.json is missing", "it has no weight files"]
    Path("config.json").write_text('{"model')
    Path("optimizer.pt").write_bytes(b"")
    assert flaws(folder) == ["config.json is not valid JSON", "it has no weight files"]
    Path("config.json").write_text("{}")
    first, second = (Path(f"model-0000{n}-of-00002.safetensors") for n in (1, 2))
    write_weights(first)
    assert flaws(folder) == [f"{second} is missing"]
    whole = first.read_bytes()
    for size in range(len(whole)):
        second.write_bytes(whole[:size])
        assert len(flaws(folder)) == 1
    second.write_bytes(whole)
    for left_by_macos in ("._config.json", "._model.safetensors"):
        Path(left_by_macos).write_bytes(b"\0")
    assert flaws(folder) == []
    index = dict(weight_map=dict(a=first.name, b="extra.safetensors"))
    Path("model.safetensors.index.json").write_text(json.dumps(index))
    assert flaws(folder) == ["extra.safetensors is missing"]


def test_torch_files_and_lfs_pointers():
    Path("config.json").write_text("{}")
    file = Path("pytorch_model.bin")
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("data.pkl", "x" * 99)
    assert flaws(Path()) == []
    file.write_bytes(file.read_bytes()[:-30])
    assert flaws(Path()) == ["pytorch_model.bin is cut short"]
    file.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in flaws(Path())[0]


def test_a_tokenizer_cut_at_any_byte_is_found_and_a_config_may_hold_infinity():
    write_weights("model.safetensors")
    Path("config.json").write_text('{"time_step_limit": [0.0, Infinity]}')
    whole = '{"vocab": {"\\u0120a": 0, "中": 1}, "merges": [["a", "b"]], "dropout": null}'.encode()
    for size in range(len(whole)):
        Path("tokenizer.json").write_bytes(whole[:size])
        assert flaws(Path()) == ["tokenizer.json is not valid JSON"]
    Path("tokenizer.json").write_bytes(whole)
    assert flaws(Path()) == []
