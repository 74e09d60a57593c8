import subprocess
import sys
from pathlib import Path

import pytest

from opencompass_fastvllm import VLLMFastChat
from opencompass_fastvllm.errors import ConfigError, EngineError
from opencompass_fastvllm.replicas import server_probe
from opencompass_fastvllm.replicas.server import next_size
from opencompass_fastvllm.replicas.server_api import Load, read_load
from tests.plugin.test_runs import saying
from tests.prompts.test_images import pictures
from tests.support.fake_server import FakeServer
from tests.support.pictures import ask, picture
from tests.support.runs import RUN_DIR, column, model, opencompass, pooled, report

KEY = "sk-not-for-logs"


@pytest.fixture
def serve(engine, path, monkeypatch):
    monkeypatch.setattr(server_probe, "FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(server_probe, "FIRST_CONTACT_SECONDS", 0.1)
    servers = []

    def start():
        servers.append(FakeServer(engine.script, path))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


def test_several_servers_share_the_pool_and_get_every_sampling_field(path, engine, serve):
    servers = [serve(), serve()]
    urls = [servers[0].url + "/v1/", servers[1].url.removeprefix("http://")]
    served = model(path, servers=urls, run_cfg=dict(num_gpus=8))
    opencompass([served], [saying(*range(30))], infer=pooled("auto"))
    assert column("data") == [engine.text(length) for length in range(30)]
    assert [replica["name"] for replica in report()["replicas"]] == [
        server.url for server in servers
    ]
    body = servers[1].bodies[0]
    assert (body["temperature"], body["top_p"], body["top_k"]) == (0, 1, 0)
    assert (body["repetition_penalty"], body["model"]) == (1, "served")
    assert not engine.replicas


def test_failed_requests_continue_from_the_tokens_received(path, engine, serve):
    server = serve()
    server.faults += [429, 503, "drop", 500, "drop"]
    assert VLLMFastChat(path, servers=server.url).generate(["say 20"], 99) == [engine.text(20)]
    lengths = [len(body["prompt"]) - len(server.bodies[0]["prompt"]) for body in server.bodies]
    assert lengths == [0, 0, 0, 5, 5, 10]


def test_a_refusal_inside_a_stream_ends_at_once_with_the_servers_words(path, serve):
    server = serve()
    server.faults += ["refusal in the stream"] * 9
    with pytest.raises(EngineError, match="min_p is refused"):
        VLLMFastChat(path, servers=server.url).generate(["say 20"], 99)
    assert len(server.bodies) == 1


def test_a_servers_own_output_limit_does_not_cut_an_output(path, engine, serve):
    server = serve()
    server.output_limit = 8
    assert VLLMFastChat(path, servers=server.url).generate(["say 30"], 25) == [engine.text(25)]


@pytest.mark.parametrize(("status", "message"), [(503, "keeps failing.*503"), (400, "refused")])
def test_retries_are_bounded(path, serve, status, message):
    server = serve()
    server.faults += [status] * 1000
    with pytest.raises(EngineError, match=message):
        VLLMFastChat(path, servers=server.url).generate(["say 20"], 99)
    assert len(server.bodies) < 100


@pytest.mark.parametrize("change", [dict(root="/other/checkpoint"), dict(max_model_len=99)])
def test_another_model_is_never_spliced_into_a_trace(path, serve, change):
    server = serve()
    server.faults.append(lambda: server.card.update(change) or "drop")
    fast = VLLMFastChat(path, servers=server.url, model_kwargs=dict(served_model_name="served"))
    with pytest.raises(EngineError, match=r"had Served.*and now has"):
        fast.generate(["say 20"], 99)
    assert len(server.bodies) == 1


def test_a_server_that_changed_while_we_were_idle_is_noticed(path, serve):
    server = serve()
    fast = VLLMFastChat(path, servers=server.url)
    fast.generate(["say 2"], 99)
    server.card["max_model_len"] = 99
    with pytest.raises(EngineError, match="and now has"):
        fast.generate(["say 2"], 99)


def test_what_is_wrong_at_the_start_is_named(path, serve):
    server = serve()
    with pytest.raises(ConfigError, match=r"(window|context length) of 4096"):
        VLLMFastChat(path, servers=server.url, model_kwargs=dict(max_model_len=8192))
    with pytest.raises(ConfigError, match="no credentials"):
        VLLMFastChat(path, servers=server.url.replace("//", "//me:secret@"))
    server.card["root"] = "/models/other"
    with pytest.raises(ConfigError, match=r"serves 'served' \(from /models/other\).*served_model_"):
        VLLMFastChat(path, servers=server.url)
    server.key = KEY
    with pytest.raises(ConfigError, match="VLLM_API_KEY"):
        VLLMFastChat(path, servers=server.url)
    server.stop()
    with pytest.raises(EngineError, match="does not answer"):
        VLLMFastChat(path, servers=server.url)


def test_the_api_key_is_written_nowhere(path, serve, monkeypatch, logged, capfd):
    monkeypatch.setenv("VLLM_API_KEY", KEY)
    server = serve()
    server.key = KEY
    server.faults += [None, 400]
    with pytest.raises(EngineError, match=r"Bearer \[key\]"):
        opencompass([model(path, servers=server.url)], [saying(1), saying(2, abbr="next")])
    stored = [file.read_text("latin-1") for file in RUN_DIR.rglob("*") if file.is_file()]
    assert len(stored) > 4 and KEY not in "".join([*stored, *logged, *capfd.readouterr()])


def test_concurrency_follows_the_servers_load():
    gauges = [("running", 0, 200), ("running", 1, 190), ("waiting", 0, 30), ("waiting", 1, 0)]
    metrics = "".join(f'vllm:num_requests_{k}{{engine="{e}"}} {v}.0\n' for k, e, v in gauges)
    load = read_load(metrics + 'vllm:num_requests_waiting_by_reason{reason="x"} 30.0\n')
    assert load == Load(engines=2, running=390, waiting=30)
    assert next_size(1024, 420, load) == 390
    assert next_size(64, 128, Load(8, 128, 0)) == 128
    assert next_size(64, 10, Load(8, 10, 0)) == 64


def test_a_server_needs_no_vllm_here(path, engine, serve):
    program = (
        "import sys; sys.modules['vllm'] = None\n"
        "from opencompass_fastvllm import VLLMFastChat\n"
        f"model = VLLMFastChat({path!r}, servers={serve().url!r})\n"
        "print(model.generate(['say 6'], 99))"
    )
    Path("program.py").write_text(program)
    output = subprocess.check_output([sys.executable, "program.py"], text=True)
    assert output.splitlines()[-1] == repr([engine.text(6)])


def test_a_sample_that_always_has_to_start_again_is_given_up(path, serve):
    server = serve()
    server.output_limit = 8
    fast = VLLMFastChat(path, servers=server.url, generation_kwargs=dict(presence_penalty=1.5))
    with pytest.raises(EngineError, match=r"(?s)row 0 .*own output limit"):
        fast.generate(["say 30"], 25)


def test_text_without_token_ids_is_an_error_and_no_empty_answer(path, serve):
    server = serve()
    server.faults.append("no ids")
    with pytest.raises(EngineError, match="sends no token ids"):
        VLLMFastChat(path, servers=server.url).generate(["say 3"], 9)


def test_a_refusal_of_every_image_gives_no_score(vision, serve):
    server = serve()
    server.faults += [400] * 2
    data = pictures([ask(picture("red")), ask(picture("blue"))])
    with pytest.raises(ConfigError, match="Every row was refused for one reason: HTTP 400"):
        opencompass([model(vision, servers=server.url)], [data])
