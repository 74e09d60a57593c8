"""Real OpenCompass and a real tokenizer, over scripted replicas."""

import json
import re
import shutil
from pathlib import Path
from unittest import mock

import pytest
from packaging.version import Version

from opencompass_fastvllm.checkpoints.fingerprint import tokenizer_fingerprint
from opencompass_fastvllm.nvml import InstalledGpu
from opencompass_fastvllm.replicas import installed
from tests.support.scripted import RunningReplica, count_text
from tests.support.weights import write_weights


class Engine:
    """Stands in for every engine that a test starts. The prompt `say 12` gets 12 tokens."""

    def __init__(self, tokenizer):
        self.tokenizer = tokenizer
        self.replicas = []
        self.specs = []
        self.environments = []
        self.options = {}
        self.digits = tokenizer.encode(count_text(3000))

    def build(self, spec, env):
        self.environments.append(env)
        self.specs.append(spec)
        self.replicas.append(RunningReplica(self.script, **self.options))
        return self.replicas[-1]

    def answer(self, prompt):
        found = re.findall(r"say (\d+)", prompt)
        return self.digits[: int(found[-1]) if found else 3]

    def script(self, tokens):
        text = self.tokenizer.decode(list(tokens))
        prompt, cue, _ = text.rpartition("<|im_start|>assistant\n")
        said = len(tokens) - len(self.tokenizer.encode(prompt + cue)) if cue else 0
        return [*self.answer(prompt or text)[said:], self.tokenizer.eos_token_id]

    def text(self, tokens):
        return count_text(tokens)

    @property
    def requests(self):
        return [request for replica in self.replicas for request in replica.requests]


@pytest.fixture(scope="session")
def tokenizer(model_path):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(model_path)


@pytest.fixture
def path(model_path, tmp_path):
    """A model folder of this test's own, so that it shares no engine with another test."""
    folder = tmp_path / "model"
    folder.mkdir()
    for file in Path(model_path).glob("*.json"):
        shutil.copy(file, folder)
    write_weights(folder / "model.safetensors")
    return str(folder)


_tokenizers = {}


def shared_tokenizer(path, kwargs, load=installed.load_tokenizer):
    """Hundreds of tests have a copy of the same one, which takes half a second to load."""
    key = tokenizer_fingerprint(kwargs.get("tokenizer") or path), kwargs.get("tokenizer_mode")
    if key not in _tokenizers:
        _tokenizers[key] = load(path, kwargs)
    # copy.copy() would have vLLM read the whole vocabulary again.
    own = object.__new__(type(_tokenizers[key]))
    vars(own).update(vars(_tokenizers[key]))
    return own


@pytest.fixture
def engine(monkeypatch, tokenizer):
    from opencompass_fastvllm.inference import hosts, pools

    scripted = Engine(tokenizer)
    monkeypatch.setattr(hosts, "LocalReplica", scripted.build)
    monkeypatch.setattr(hosts, "launch_ahead", lambda env: None)
    monkeypatch.setattr(installed, "load_tokenizer", shared_tokenizer)
    yield scripted
    pools.close_all()


@pytest.fixture
def evaluating_here(engine, monkeypatch):
    """Makes `evaluate()` do here what its child processes would, which saves their imports."""
    from opencompass_fastvllm.workflows.evaluation import api, running

    def start(command, env, descriptor):
        return mock.Mock(wait=lambda: api.serve(Path(command[-1])))

    def with_debug(request, tasks, flags, notify, run=running.run_evaluation):
        return run(request, tasks, [*flags, "--debug"], notify)

    monkeypatch.setattr(api, "GuardedProcess", start)
    monkeypatch.setattr(running, "run_evaluation", with_debug)


# It can read only blocks, as some vision templates can.
TEMPLATE = (
    "{% for m in messages %}{% for b in m.content %}"
    "{{ '<filename>' if b.type == 'image' else b.text }}{% endfor %}{% endfor %}"
    "<|im_start|>assistant\n{{ '' }}"
)


@pytest.fixture
def vision(path):
    for name, change in [
        ("config.json", dict(vision_config={})),
        ("tokenizer_config.json", dict(chat_template=None)),
    ]:
        file = Path(path, name)
        file.write_text(json.dumps(json.loads(file.read_text()) | change))
    Path(path, "chat_template.json").write_text(json.dumps(dict(chat_template=TEMPLATE)))
    return path


@pytest.fixture
def install_gpus(monkeypatch):
    """Gives the machine cards of one kind, with these MiB in use, and that build of vLLM."""

    def install(name, total, used, vllm="0.36.0"):
        gpus = [InstalledGpu(n, f"GPU-{n}{n}{n}", name, total, mib) for n, mib in enumerate(used)]
        monkeypatch.setattr("opencompass_fastvllm.nvml.installed_gpus", lambda: gpus)
        monkeypatch.setattr(installed, "gpu_build", lambda: vllm and Version(vllm))

    return install
