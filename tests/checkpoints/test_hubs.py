import fnmatch
import os
import shutil
import subprocess
import sys
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from opencompass_fastvllm.checkpoints import hubs
from opencompass_fastvllm.errors import ConfigError
from tests.plugin.test_runs import saying
from tests.support import runs
from tests.support.commands import run
from tests.support.fake_server import Handler
from tests.support.model_configs import folder


def test_a_mirror_and_then_no_network_at_all():
    content = Path(folder("7B"), "config.json").read_text()

    class Mirror(Handler):
        def do_HEAD(self):
            self.send_response(200 if self.path == "/org/name/resolve/main/config.json" else 404)
            for header in [
                ("ETag", "1"),
                ("X-Repo-Commit", "a" * 40),
                ("Content-Length", len(content)),
            ]:
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.reply(200, content)

    server = ThreadingHTTPServer(("127.0.0.1", 0), Mirror)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    env = os.environ | dict(
        HF_ENDPOINT=f"http://127.0.0.1:{server.server_port}", HF_HUB_CACHE="hub"
    )

    def plan(name, **variables):
        command = [sys.executable, "-m", "opencompass_fastvllm", "plan", name, "--gpus", "L20"]
        return subprocess.run(command, env=env | variables, capture_output=True, text=True)

    assert "14.2 GiB" in plan("org/name").stdout
    assert f"{env['HF_ENDPOINT']} did not give" in plan("org/other").stderr
    server.shutdown()
    assert "14.2 GiB" in plan("org/name", HF_HUB_OFFLINE="1").stdout
    assert "HF_HUB_OFFLINE is set" in plan("org/other", HF_HUB_OFFLINE="1").stderr


@pytest.fixture
def modelscope(path, monkeypatch):
    """Replace ModelScope's client with one that copies a local model."""

    def snapshot_download(name, revision, local_files_only, allow_patterns="*", ignore_patterns=()):
        cache = Path("modelscope", name).absolute()
        cache.mkdir(parents=True, exist_ok=True)
        for file in Path(path).iterdir():
            wanted, unwanted = (
                any(fnmatch.fnmatch(file.name, pattern) for pattern in patterns)
                for patterns in (allow_patterns, ignore_patterns)
            )
            if wanted and not unwanted:
                shutil.copy2(file, cache)
        return str(cache)

    client = SimpleNamespace(snapshot_download=snapshot_download)
    monkeypatch.setitem(sys.modules, "modelscope.hub.snapshot_download", client)
    monkeypatch.setenv("VLLM_USE_MODELSCOPE", "1")
    hubs._from_modelscope.cache_clear()


def test_modelscope_gives_the_engine_a_folder_and_a_plan_no_weights(modelscope, engine):
    assert [file.name for file in hubs.locate("org/name").iterdir()] == ["config.json"]
    data = saying(2)
    for _ in range(2):
        assert run([runs.model("org/name")], [data], "--debug").exit_code == 0
    [spec] = engine.specs
    assert Path(spec.path, "model.safetensors").exists() and "modelscope" in spec.path


def test_modelscope_not_installed(monkeypatch):
    monkeypatch.setitem(sys.modules, "modelscope.hub.snapshot_download", None)
    monkeypatch.setenv("VLLM_USE_MODELSCOPE", "true")
    with pytest.raises(ConfigError, match="pip install modelscope"):
        hubs.resolve("org/absent")
