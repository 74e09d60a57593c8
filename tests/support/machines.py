"""QwQ's shape on made-up GPUs with the vLLM that users get, over scripted engines."""

import json
from pathlib import Path

import pytest

from opencompass_fastvllm.replicas.protocol import Died
from tests.support.model_configs import CONFIGS
from tests.support.runs import dataset, model
from tests.support.scripted import RunningReplica

L20, H200 = ("NVIDIA L20", 46068), ("NVIDIA H200", 143771)
H100 = ("NVIDIA H100 80GB HBM3", 81559)


@pytest.fixture
def qwq(path, monkeypatch, install_gpus):
    """A model's config, on GPUs with these amounts of memory in use. It does not think."""
    file = Path(path, "config.json")
    sizes = {key: value for key, value in CONFIGS["32B"].items() if key != "model_type"}
    sizes |= dict(tie_word_embeddings=False, torch_dtype="bfloat16")
    file.write_text(json.dumps(json.loads(file.read_text()) | sizes))

    def on(card=L20, used=None, vllm="0.36.0", **engine):
        if used is None:  # as many as it needs
            used = [0, 0] if card == L20 else [0]
            engine.setdefault("tensor_parallel_size", len(used))
        install_gpus(*card, used, vllm)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(len(used)))))
        cards = dict(num_gpus=len(used))
        return model(path, max_out_len=32768, model_kwargs=engine, run_cfg=cards)

    return on


@pytest.fixture
def failing_starts(engine, monkeypatch):
    """Takes a function that gives, from an engine's kwargs, the events that its start sends."""
    start = RunningReplica.start

    def install(events_for):
        def picky(replica, emit):
            events = events_for(engine.specs[engine.replicas.index(replica)].kwargs) or []
            for event in events:
                emit(event)
            if not any(isinstance(event, Died) for event in events):
                start(replica, emit)

        monkeypatch.setattr(RunningReplica, "start", picky)

    return install


def aime(abbr="aime", **options):
    """Sixty samples, whose last question is far longer than the rest."""
    questions = [f"say {length}" for length in range(29)] + ["word " * 900 + "say 3"]
    return dataset(abbr, questions, n=2, **options)
