import threading
import time
from array import array
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from opencompass_fastvllm.replicas.protocol import Request
from opencompass_fastvllm.settings.engine import EngineSpec

THREADS = 4


class Renderer:
    """As vLLM's does, it builds a processor in each thread that finds none."""

    def __init__(self):
        self.builds, self.built, self.together = 0, False, None

    def render_cmpl(self, prompts):
        if not self.built:
            self.builds += 1
            time.sleep(0.05)
            self.built = True
        if self.together:
            self.together.wait(timeout=30)
        return prompts


def test_the_processor_is_built_once_and_then_shared_by_the_threads(monkeypatch):
    from opencompass_fastvllm.engine import driver as module

    if not hasattr(module.EngineArgs, "renderer_num_workers"):
        pytest.skip("this vLLM's processor cannot be shared")
    renderer = Renderer()
    llm = SimpleNamespace(llm_engine=SimpleNamespace(renderer=renderer))
    monkeypatch.setattr(module, "LLM", lambda *_, **__: llm)
    engine = module.Engine(EngineSpec("model", dict(mm_processor_cache_gb=0)))
    requests = [Request(0, array("i", [1]), {}, None, SimpleNamespace(images=[]))] * THREADS

    with ThreadPoolExecutor(THREADS) as threads:
        list(threads.map(engine.prepare, requests))
        renderer.together = threading.Barrier(THREADS)
        assert [prepared.length for prepared in threads.map(engine.prepare, requests)] == [
            1
        ] * THREADS
    assert renderer.builds == 1
