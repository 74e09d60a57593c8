"""Each test searches all that a command wrote and printed for the secret that it was given."""

import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opencompass_fastvllm import credentials, evaluate
from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.workflows.config.conversion import from_huggingface
from tests.plugin.test_runs import saying
from tests.support import runs
from tests.support.commands import fastvllm, run
from tests.support.fake_server import Handler
from tests.support.model_configs import folder

SECRET = "made-up-4f9a1c77"


def leaks(*printed, but=("config.py",)):
    files = [file for file in Path().rglob("*") if file.is_file() and str(file) not in but]
    found = [str(file) for file in files if SECRET.encode() in file.read_bytes()]
    return found + [line for text in printed for line in text.splitlines() if SECRET in line]


def succeeding(*words):
    runs.wait_for_a_new_second()
    result = fastvllm(*words)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture
def questions():
    Path("mine.csv").write_text("question,answer\nsay 1,0\n")
    return "mine.csv"


def test_the_token_of_eval_reaches_the_engine_and_nothing_else(
    path, engine, questions, monkeypatch
):
    printed = [succeeding("eval", path, questions, "--hf-token", SECRET, "--debug")]
    assert engine.specs[0].kwargs["hf_token"] == SECRET
    [config] = Path("outputs/eval").glob("*/config.py")
    printed.append(succeeding("eval", path, questions, f"--hf-token={SECRET}2", "--debug", "-r"))
    printed.append(succeeding("report", config.parent, "--csv", "rows.csv"))
    printed.append(succeeding("run", config, "--debug", "-r"))
    assert "set the environment variable FASTVLLM_SECRET_HF_TOKEN" in printed[-1]
    assert len(engine.requests) == 1 and SECRET not in str(os.environ)
    monkeypatch.setenv("FASTVLLM_SECRET_HF_TOKEN", SECRET)
    printed.append(succeeding("run", config, "--debug", "-w", "again", "--config-verbose"))
    assert engine.specs[-1].kwargs["hf_token"] == SECRET and len(engine.requests) == 2
    assert leaks(*printed) == []


@pytest.mark.parametrize(
    "url",
    [
        f"http://me:{SECRET}@127.0.0.1:1",
        f"me:{SECRET}@127.0.0.1:1",
        f"http://127.0.0.1:1/v1?api_key={SECRET}",
    ],
)
def test_credentials_in_a_servers_url_are_refused_unseen(path, questions, url):
    by_flag = fastvllm("eval", path, questions, "--server", url)
    by_config = run([runs.model(path, servers=[url])], [saying(1)], "--debug", "--skip-preflight")
    with pytest.raises(ConfigError, match="VLLM_API_KEY") as refusal:
        evaluate(path, questions, server=url)
    assert by_flag.exit_code == by_config.exit_code == 1
    assert leaks(by_flag.output, by_config.output, str(refusal.value)) == []


def test_an_api_key_reaches_a_stock_task_and_is_not_logged_when_a_server_quotes_it(path):
    seen = []

    class Api(Handler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            seen.append(self.headers["Authorization"])
            if len(seen) == 1:
                self.reply(200, {"choices": [], "error": f"{seen[0]} is not active yet"})
            else:
                message = dict(role="assistant", content="4")
                self.reply(200, dict(choices=[dict(message=message, finish_reason="stop")]))

    server = ThreadingHTTPServer(("127.0.0.1", 0), Api)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/v1"
    api = runs.model("api", type="opencompass.models.OpenAISDK", key=SECRET, tokenizer_path=path)
    runner = dict(type="LocalRunner", keep_tmp_file=True, task=dict(type="OpenICLInferTask"))
    infer = dict(partitioner=dict(type="NaivePartitioner"), runner=runner)
    models = [api | dict(openai_api_base=url)]
    result = run(models, [saying(1)], "--station-path", "station", infer=infer, mine=SECRET)
    server.shutdown()
    assert result.exit_code == 0 and seen == [f"Bearer {SECRET}"] * 2
    assert "[secret] is not active yet" in next(runs.RUN_DIR.glob("logs/infer/m/*")).read_text()
    assert list(Path("tmp").glob("*.py")) and list(Path("station").rglob("*.json"))
    assert leaks(result.output) == []


def test_sweep_and_plan_keep_a_configs_token(path, engine):
    shutil.copytree(path, "trained/checkpoint-1")
    runs.write_config([runs.model(path, model_kwargs=dict(hf_token=SECRET))], [saying(1)])
    printed = [succeeding("sweep", "config.py", "--checkpoints", "trained/*", "--debug")]
    assert engine.specs[0].kwargs["hf_token"] == SECRET
    runs.write_config([runs.model(folder("32B"), model_kwargs=dict(hf_token=SECRET))], [saying(1)])
    printed += [
        succeeding("plan", "config.py", "--gpus", "2xL20", *more) for more in ([], ["--json"])
    ]
    assert leaks(*printed) == []


def test_a_record_that_holds_a_key_still_resumes_and_a_new_key_changes_nothing(path, engine):
    def with_key(key):
        return [saying(1) | dict(type="tests.workflows.test_secrets.Gated", token=key)]

    assert run([runs.model(path)], with_key(SECRET), "--debug").exit_code == 0
    assert leaks() == []
    record = runs.predictions_path("data").with_suffix(".origin")
    record.write_text(record.read_text().replace(credentials.MASK, SECRET))  # as releases wrote it
    assert SECRET in record.read_text()
    result = run([runs.model(path)], with_key("another-key"), "--debug")
    assert result.exit_code == 0 and len(engine.requests) == 1 and SECRET not in result.output


def Gated(token, **options):
    from opencompass.datasets import CustomDataset

    assert token in (SECRET, "another-key")
    return CustomDataset(**options)


@pytest.mark.parametrize("where", ["model_kwargs", "tokenizer_kwargs"])
def test_a_converted_model_keeps_its_token(path, where):
    converted = from_huggingface({"path": path, where: dict(token=SECRET)})
    assert converted["model_kwargs"]["hf_token"] == SECRET


NAMES = "hf_token token use_auth_token api_key APIKey apikey secret_key secretkey api_secret "
NAMES += "client_secret access_key accesskey password Authorization X-Api-Key lark_bot_url ak sk "
NAMES += "modelscope_token wandb_token github_token passphrase auth"


@given(
    st.sampled_from(NAMES.split()),
    st.lists(st.sampled_from(["models", "judge_cfg", "x"])),
    st.booleans(),
)
def test_a_secret_is_masked_at_any_depth(name, parents, as_list):
    settings = {name: [SECRET] if as_list else SECRET, "path": "kept"}
    for parent in parents:
        settings = {parent: [settings]}
    text = json.dumps(credentials.masked(settings))
    assert SECRET not in text and "kept" in text


@pytest.mark.parametrize("line", [f"HF_TOKEN={SECRET}", f"export OPENAI_API_KEY={SECRET}"])
def test_a_runners_variables_are_saved_by_reference(line, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    saved = repr(credentials.by_reference(dict(extra_envs=[line, "HF_HOME=/data"])))
    assert SECRET not in saved + repr(credentials.masked([line]))
    assert eval(saved) == dict(extra_envs=[line, "HF_HOME=/data"])


def test_ordinary_settings_are_no_secrets():
    settings = dict(
        type="Mine", path="https://example.org/a@b?page=1", reader_cfg={}, key="split_a",
        ice_token="</E>", eos_token="<|end|>", max_tokens=5, task="x", author="me@example.org",
        pred_postprocessor=dict(token="</think>"), judge_cfg=dict(key="ENV"),
        prompt="Open http://user:pass@host and say why.",
    )  # fmt: skip
    assert credentials.masked(settings) == settings == credentials.by_reference(settings)


def test_a_traceback_does_not_show_a_key_from_the_environment():
    code = "from opencompass_fastvllm import credentials as c; import os; c.hide_in_output(); "
    code += "print(os.environ['HTTPS_PROXY']); raise OSError(os.environ['OPENAI_API_KEY'])"
    env = dict(OPENAI_API_KEY=SECRET, HTTPS_PROXY=f"http://me:{SECRET}2@127.0.0.1:1")
    result = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | env, capture_output=True, text=True
    )
    assert result.stdout == "http://[secret]@127.0.0.1:1\n" and "OSError: [secret]" in result.stderr
