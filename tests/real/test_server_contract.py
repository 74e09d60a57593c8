import json
import os
import socket
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from opencompass_fastvllm import VLLMFastChat
from opencompass_fastvllm.replicas.process import GuardedProcess
from opencompass_fastvllm.replicas.server_api import read_load
from tests.real.conftest import GPUS
from tests.real.contract import STORY, VISION_ENGINE, Contract
from tests.support.runs import eventually


class Server:
    def __init__(self, path):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        # With the CPU build, the `vllm` command trips over its own package name.
        self.command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", "--model", path]
        self.command += ["--host", "127.0.0.1", "--port", str(port)]
        for name, value in VISION_ENGINE.items():
            shown = json.dumps(value) if isinstance(value, dict) else str(value)
            self.command += [f"--{name.replace('_', '-')}", *([] if value is True else [shown])]
        # Defaults of the server's own, which must not reach our requests.
        self.command += ["--override-generation-config", '{"repetition_penalty": 1.9}']

    def start(self):
        self.process = GuardedProcess(self.command, os.environ, 2)

    def load(self):
        assert self.process._process.poll() is None, "the server has ended"
        try:
            with urllib.request.urlopen(f"{self.url}/metrics", timeout=30) as response:
                return read_load(response.read().decode())
        except OSError:
            return None


@pytest.fixture(scope="module")
def server(tiny_vision_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_API_KEY", "sk-test")
        if not GPUS:
            patch.setenv("FASTVLLM_TEST_FORK", "all")
        server = Server(tiny_vision_path)
        server.start()
        eventually(server.load, seconds=600)
        yield server
        server.process.stop(0)


class TestServer(Contract):
    @pytest.fixture(scope="class")
    @classmethod
    def model(cls, tiny_vision_path, server):
        model = VLLMFastChat(tiny_vision_path, servers=server.url)
        model.generate(["Hi"], 1)
        yield model
        model.close()

    def test_a_stop_string_ends_the_request_on_the_server(self, model, server):
        model.generate([STORY], 450, list("0123456789e"), ignore_eos=True)
        model.generate(["Hi"], 6, ignore_eos=True)
        assert eventually(lambda: server.load().running == 0, seconds=5)

    def test_a_restart_in_mid_run_changes_nothing(self, model, server):
        options = dict(max_out_len=400, ignore_eos=True)
        unbroken = model.generate([STORY], **options)
        pool = model.chat_model.pool.opened
        before = pool.status().tokens
        with ThreadPoolExecutor() as thread:
            broken = thread.submit(model.generate, [STORY], **options)
            eventually(lambda: pool.status().tokens >= before + 5)
            server.process.stop(0)
            server.start()
            assert broken.result() == unbroken
        assert pool.status().tokens == before + 400
        assert pool.status().replicas[0].restarts == 1
