import json
from pathlib import Path

import pytest

from opencompass_fastvllm import evaluate
from opencompass_fastvllm.errors import ConfigError
from tests.plugin.test_runs import saying
from tests.support import runs
from tests.support.commands import fastvllm, run

OWN_CODE = """
import pathlib, transformers
pathlib.Path("it-ran").touch()
class OwnConfig(transformers.LlamaConfig):
    pass
class OwnTokenizer(transformers.PreTrainedTokenizerFast):
    pass
"""
OWN_CONFIG = dict(auto_map=dict(AutoConfig="own.OwnConfig", AutoModelForCausalLM="own.OwnModel"))
OWN_TOKENIZER = dict(
    tokenizer_class="OwnTokenizer", auto_map=dict(AutoTokenizer=[None, "own.OwnTokenizer"])
)


@pytest.fixture
def shipping(path, monkeypatch, tmp_path):
    """Gives the model a harmless Python file, and changes one of its JSON files."""
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules")
    )
    monkeypatch.syspath_prepend(tmp_path / "modules")
    Path(path, "own.py").write_text(f"# {tmp_path}{OWN_CODE}")
    Path("mine.csv").write_text("question,answer\nsay 1,0\n")
    Path("outputs.jsonl").write_text(json.dumps(dict(text="Some text.")))

    def ship(name, change):
        file = Path(path, name)
        file.write_text(json.dumps(json.loads(file.read_text()) | change))
        return path

    return ship


def test_code_that_a_model_does_not_need_runs_only_when_trusted(shipping, engine):
    path = shipping("config.json", OWN_CONFIG)
    assert fastvllm("eval", path, "mine.csv", "--debug").exit_code == 0
    assert engine.specs[0].kwargs["trust_remote_code"] is False and not Path("it-ran").exists()
    runs.wait_for_a_new_second()
    assert fastvllm("eval", "--trust-remote-code", path, "mine.csv", "--debug", "-r").exit_code == 0
    assert len(engine.requests) == 1


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("config.json", OWN_CONFIG | dict(model_type="own")),
        ("config.json", OWN_CONFIG | dict(architectures=["OwnModel"])),
        ("tokenizer_config.json", OWN_TOKENIZER),
    ],
)
def test_a_model_that_needs_its_code_is_told_the_flag(shipping, file, change):
    path = shipping(file, change)
    for words in (["eval", path, "mine.csv", "--dry-run"], ["check", path]):
        result = fastvllm(*words)
        assert result.exit_code == 1 and "(own.py)" in result.stderr
        assert "pass --trust-remote-code" in result.stderr
    assert "--trust-remote-code" in fastvllm("plan", path, "--gpus", "L20").stderr
    planned = fastvllm("plan", path, "--gpus", "L20", "--trust-remote-code")
    assert "trust_remote_code=True" in planned.stdout and not planned.stderr
    assert not Path("it-ran").exists()


def test_audit_and_evaluate_load_own_tokenizers_only_when_trusted(shipping, evaluating_here):
    path = shipping("tokenizer_config.json", OWN_TOKENIZER)
    with pytest.raises(ConfigError, match="pass trust_remote_code=True"):
        evaluate(path, "mine.csv")
    audit = ["audit", "outputs.jsonl", "--tokenizer", path]
    assert "--trust-remote-code" in fastvllm(*audit).stderr and not Path("it-ran").exists()
    assert fastvllm(*audit, "--trust-remote-code").exit_code == 0 and Path("it-ran").exists()


def test_a_config_trusts_the_model_as_the_stock_class_does(shipping, engine):
    path = shipping("config.json", OWN_CONFIG)
    assert run([runs.model(path)], [saying(1)], "--debug").exit_code == 0
    assert engine.specs[0].kwargs["trust_remote_code"] is True and Path("it-ran").exists()
