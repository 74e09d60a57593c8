import json
import re
import shutil
import subprocess
import sys
import threading
from collections import namedtuple
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.plugin.preflight import judges
from tests.plugin.test_runs import saying
from tests.support import runs
from tests.support.benchmark_data import write_lines
from tests.support.commands import fastvllm, run
from tests.support.fake_server import Handler
from tests.support.runs import model, opencompass, pooled


def scored_by(abbr, **evaluator):
    return saying(1, abbr=abbr) | dict(eval_cfg=dict(evaluator=evaluator))


def judged(judge):
    return scored_by("judged", type="GenericLLMEvaluator", judge_cfg=judge)


def test_every_finding_comes_at_once_and_no_engine_starts(path, engine, monkeypatch):
    weights = Path(path, "model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4])
    monkeypatch.setitem(sys.modules, "math_verify", None)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1 << 20))
    for variable in judges.VARIABLES:
        monkeypatch.delenv(variable, raising=False)
    datasets = [
        saying(1, abbr="lost") | dict(path="/no/such.jsonl"),
        saying(1, 2, 3, abbr="sliced", n=2, reader=dict(test_range="[0:2]")),
        scored_by("stock_maths", type="MATHVerifyEvaluator"),
        scored_by("our_maths", type="FinalAnswerEvaluator"),
        scored_by("unknown", type="NoSuchEvaluator"),
        scored_by("misspelt", type="FinalAnswerEvaluator", choice="ABCD"),
        judged({}),
    ]
    result = run([model(path)], datasets, "--debug")
    assert result.exit_code == 1 and not engine.replicas
    for finding in (
        "lost: it does not load (FileNotFoundError",
        "sliced: OpenCompass applies test_range after",
        "stock_maths: MATHVerifyEvaluator cannot import math_verify",
        "our_maths: Comparing maths needs math_verify",
        "unknown: its evaluator 'NoSuchEvaluator' is not known",
        "Did you mean 'choices'?",
        "judged: its judge_cfg is empty, and OC_JUDGE_MODEL",
        "model.safetensors is cut short or damaged",
        "its disk has 1 MiB free",
        "--skip-preflight",
    ):
        assert finding in result.stderr


def test_the_flag_and_the_partitioners_option(path, engine):
    unscorable = [scored_by("data", type="NoSuchEvaluator")]
    with pytest.raises(ConfigError, match="Preflight found"):
        opencompass([model(path)], unscorable, infer=pooled(1, preflight=True))
    assert not engine.replicas
    run([model(path)], unscorable, "--debug", "--skip-preflight", infer=pooled(1, preflight=True))
    assert runs.column("data") == [engine.text(1)]


def test_greedy_decoding_and_low_caps_are_warned_of_for_a_reasoning_model(path, engine, logged):
    thinks = dict(chat_template=runs.template_ending("<think>\n"))
    data = saying(1, inferencer=dict(max_out_len=512))
    run([model(path, max_out_len=32768)], [data], "--dry-run")
    assert not any("Preflight" in line for line in logged)
    result = run([model(path, max_out_len=32768, chat_template_kwargs=thinks)], [data], "--debug")
    [warning] = [line for line in logged if "Preflight" in line]
    assert "m: greedy decoding" in warning and "data: the dataset's max_out_len=512" in warning
    assert result.exit_code == 0


@pytest.mark.parametrize(
    ("rule", "fix"),
    [
        ("punctuation:no_comma", None),
        ("length_constraints:number_sentences", "nltk.downloader punkt_tab"),
        ("change_case:english_capital", "pip install langdetect"),
    ],
)
def test_ifeval_is_refused_only_for_what_its_rows_need(path, monkeypatch, rule, fix):
    monkeypatch.setattr("nltk.data.path", [])
    monkeypatch.setitem(sys.modules, "langdetect", None)
    row = dict(key=1, prompt="Write", instruction_id_list=[rule], kwargs=[{}])
    Path("ifeval.jsonl").write_text(json.dumps(row))
    ifeval = runs.stock_dataset("IFEval/IFEval_gen.py", 1)
    result = run([model(path)], [ifeval | dict(path=f"{Path.cwd()}/ifeval.jsonl")], "--dry-run")
    assert fix in result.output if fix else "Preflight" not in result.output


def test_the_advice_for_a_data_bundle_without_math500_cures_it(path, monkeypatch):
    def download(url, download_root, **_):
        assert url.endswith("/math.zip")
        file = Path(download_root, "math/test_prm800k_500.jsonl")
        write_lines(file, [dict(problem="1 + 1?", solution=r"\boxed{2}", answer="2")])

    monkeypatch.setattr("opencompass.utils.datasets.download_and_extract_archive", download)
    monkeypatch.setenv("COMPASS_DATA_CACHE", str(Path("my data").absolute()))
    write_lines(Path("my data/data/math/math.json"), [{}])
    printed = fastvllm("eval", path, "math500", "--dry-run").output
    assert "lacks test_prm800k_500.jsonl" in printed
    subprocess.run(re.search("Run `(.*?)`", printed)[1], shell=True, check=True)
    runs.wait_for_a_new_second()
    again = fastvllm("eval", path, "math500", "--dry-run")
    assert again.exit_code == 0 and "Preflight found" not in again.output


def test_modelscopes_empty_name_for_aime_is_explained(path, monkeypatch):
    monkeypatch.setenv("DATASET_SOURCE", "ModelScope")
    aime = runs.stock_dataset("aime2024/aime2024_gen.py", 2)
    assert "resolves 'opencompass/aime2024' to an empty name" in run([model(path)], [aime]).stderr


@pytest.fixture
def judge(path):
    class Judge(Handler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            if self.headers["Authorization"] == "Bearer silent":
                released.wait()
            elif self.headers["Authorization"] != "Bearer right-key":
                self.reply(401, {"error": f"{self.headers['Authorization']} is no key of ours"})
            else:
                message = dict(role="assistant", content="A")
                self.reply(200, dict(choices=[dict(message=message, finish_reason="stop")]))

    server, released = ThreadingHTTPServer(("127.0.0.1", 0), Judge), threading.Event()
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield dict(
        type="opencompass.models.OpenAISDK",
        path="judge",
        key="right-key",
        tokenizer_path=path,
        openai_api_base=f"http://127.0.0.1:{server.server_port}/v1",
    )
    released.set()
    server.shutdown()


def test_a_judge_must_be_complete_and_answer(judge, path, monkeypatch):
    def findings(config):
        return json.dumps([finding.text for finding in judges.check({"data": judged(config)}, [])])

    assert findings(judge) == findings(model(path)) == "[]"
    assert "has no path" in findings(judge | dict(path=""))
    assert "does not exist" in findings(model("/no/such/judge"))
    refused = findings(judge | dict(key="wrong-key"))
    assert "401" in refused and "wrong-key" not in refused
    monkeypatch.setattr(judges, "ANSWER_SECONDS", 1)
    assert "no reply in 1 s" in findings(judge | dict(key="silent"))


@pytest.mark.parametrize("flags", [[], ["--skip-preflight"]])
def test_a_tokenizer_with_no_vocabulary_gets_no_score(path, engine, flags):
    for name in ("tokenizer.json", "vocab.json"):
        Path(path, name).unlink(missing_ok=True)
    result = run([model(path)], [saying(1)], "--debug", *flags)
    assert result.exit_code == 1 and "has no vocabulary" in result.stderr and not engine.requests
