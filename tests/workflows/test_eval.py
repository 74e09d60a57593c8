import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from opencompass_fastvllm import FinalAnswerEvaluator, evaluate
from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.errors.wording import FLAGS, KEYWORDS, reword
from opencompass_fastvllm.tasks.benchmarks import BENCHMARKS, most_like
from opencompass_fastvllm.workflows.config.files import read_plain
from tests.support import benchmark_data, recipes, runs
from tests.support.commands import fastvllm
from tests.support.model_configs import folder


@pytest.fixture
def answering(engine):
    def answer(prompt):
        text = "ANSWER: C" if "ANSWER" in prompt else r"\boxed{204}"
        return engine.tokenizer.encode(
            "```python\nprint(len(bytes(204 << 20)) >> 20)\n```" if "Print" in prompt else text
        )

    engine.answer = answer
    Path("mine.csv").write_text("question,answer\nIs {answer} {idx}?,204\nAgent?,007\n")
    return engine


def scores(*words):
    runs.wait_for_a_new_second()
    result = fastvllm("eval", *words, "--debug", "--json")
    assert result.exit_code == 0, result.stderr
    return {row["name"]: row for row in json.loads(result.stdout)["scores"]}


def saved_config():
    return read_plain(str(max(Path("outputs/eval").glob("*/config.py"))))


def thinking(path, name):
    shutil.copytree(path, name)
    Path(name, "chat_template.jinja").write_text(runs.template_ending("<think>\n"))
    file = Path(name, "tokenizer_config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | dict(chat_template=None)))
    return name


@pytest.mark.xdist_group("sandbox")
def test_every_built_in_benchmark_reaches_its_score(path, answering, public_data, monkeypatch):
    monkeypatch.setenv("COMPASS_DATA_CACHE", recipes.data_folder(public_data))
    Path("cache/data/gsm8k").symlink_to(public_data / "data/gsm8k")
    benchmark_data.make_up(Path("cache/data"))
    # The rest are in test_benchmarks.py.
    apart = ("ceval", "cmmlu", "hle", "hmmt2025", "ifbench", "imo-answerbench", "mmmu-pro")
    benchmarks = [entry for entry in BENCHMARKS if entry.name not in apart]
    found = scores(path, *(entry.name for entry in benchmarks), "--limit", "2", "--allow-code")
    found = {name: row["score"] for name, row in found.items() if "mmlu_pro_" not in name}
    halves = ["aime2024", "aime2025", "aime2026", "hmmt2026", "mmlu-pro", "IFEval", "livecodebench"]
    assert found == dict.fromkeys([*halves, "GPQA_diamond"], 50) | {"math-500": 0, "gsm8k": 0}
    assert {request.sampling["max_tokens"] for request in answering.requests} == {1024}
    datasets = saved_config()["datasets"]
    assert "judge" not in str(datasets)
    assert {most_like(dataset["abbr"]) for dataset in datasets} == set(benchmarks)


def test_an_opencompass_config_loses_its_output_limit_and_a_limit_keeps_the_repeats(
    path, answering, public_data
):
    flags = ["--limit", "3", "--repeats", "2", "--temperature", "1", "--max-tokens", "900"]
    [row] = scores(path, "gsm8k_0shot_v2_gen_a58960", *flags).values()
    assert (row["questions"], row["repeats"], len(answering.requests)) == (3, 2, 6)
    assert {request.sampling["max_tokens"] for request in answering.requests} == {900}


def test_a_users_file_is_scored_as_typed_and_its_config_runs_again(path, answering):
    flags = ["--enforce-eager", "mine.csv", "--seed=3", "--no-enable-prefix-caching"]
    assert scores(path, *flags, "--limit-mm-per-prompt", '{"image": 0}')["mine"]["score"] == 50
    assert "Is {answer} {idx}?" in answering.tokenizer.decode(list(answering.requests[0].tokens))
    given = dict(seed=3, enable_prefix_caching=False, limit_mm_per_prompt=dict(image=0))
    assert answering.specs[0].kwargs.items() >= given.items()
    [config] = Path("outputs/eval").glob("*/config.py")
    [file] = config.parent.glob("predictions/model/mine.json")
    assert json.loads(file.read_bytes())["1"]["gold"] == "007"
    runs.wait_for_a_new_second()
    assert "50.0" in fastvllm("run", config, "-r", "--debug").stdout
    assert (
        scores(path, *flags, "--limit-mm-per-prompt", '{"image": 0}', "-r")["mine"]["score"] == 50
    )
    assert len(answering.requests) == 2


@pytest.mark.parametrize(
    ("name", "shipped", "flags", "expected"),
    [
        ("QwQ-32B", {}, [], dict(temperature=0.6, top_p=0.95, top_k=40)),
        (
            "tuned",
            dict(do_sample=True, temperature=0.7, top_k=20),
            [],
            dict(temperature=0.7, top_k=20),
        ),
        ("tuned", {}, ["--top-k", "5"], dict(temperature=0.6, top_p=0.95, top_k=5)),
        ("QwQ-32B", {}, ["--temperature", "0"], {}),
    ],
)
def test_sampling_is_what_the_authors_publish(path, answering, name, shipped, flags, expected):
    Path(thinking(path, name), "generation_config.json").write_text(json.dumps(shipped))
    scores(name, "mine.csv", *flags, "--budget", "50")
    [model] = saved_config()["models"]
    assert model["generation_kwargs"] == expected and model["reasoning"] == dict(budget=50)
    assert model["max_out_len_override"] == 8192 - 2048


def test_the_layout_and_the_time_are_printed_first(path, install_gpus, monkeypatch, public_data):
    install_gpus("NVIDIA L20", 46_068, [0, 0])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    shutil.copy(Path(folder("32B"), "config.json"), thinking(path, "QwQ-32B"))
    printed = fastvllm("eval", "QwQ-32B", "aime2024", "--dry-run").stdout
    for choice in ("format: think", "limit: 32,768", "8 of aime2024", "parallel 2 × 1 on 2×L20"):
        assert choice in printed
    assert re.search(r"estimated time: \d+\.\d h", printed)


def test_the_published_score_stands_beside_ours(path, answering, public_data):
    answering.answer = lambda prompt: answering.tokenizer.encode(
        r"Let me see about that. </think>\boxed{204}"
    )
    name = thinking(path, "DeepSeek-R1-Distill-Qwen-7B")
    flags = ["--repeats", "2", "--temperature", "1", "--debug"]
    printed = fastvllm("eval", name, "aime2024", *flags).stdout
    assert "aime2024: 3.3 here, and 55.5 in the README of deepseek-ai/DeepSeek-R1" in printed
    assert (
        "temperature is 1.0, and theirs 0.6; the output limit is 6144, and theirs 32768" in printed
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["aime24"], "Did you mean aime2024"),
        (["gsm8k_gne"], "gsm8k"),
        (["livecodebench"], "--allow-code"),
        (["no_such.csv"], "Cannot read no_such.csv"),
        (["gsm8k", "--repeets", "4"], "Did you mean '--repeats'"),
        (["gsm8k", "--max-modle-len", "4"], "Did you mean '--max-model-len'"),
        (["gsm8k", "--top-p", "7"], "--top-p=7.0 cannot work"),
        ([], "Give a model and a task"),
        (["gsm8k"], "./no-such-model does not exist"),
    ],
)
def test_a_typo_is_named_before_torch_is_imported(words, message):
    command = [sys.executable, "-X", "importtime", "-m", "opencompass_fastvllm", "eval"]
    result = subprocess.run([*command, "./no-such-model", *words], capture_output=True, text=True)
    assert result.returncode and message in result.stderr and " torch\n" not in result.stderr


def test_an_opencompass_config_that_runs_code_needs_the_flag_too(path):
    assert "--allow-code" in fastvllm("eval", path, "humaneval_gen").stderr


def test_evaluate_gives_typed_results(path, answering, evaluating_here):
    result = evaluate(Path(path), "mine.csv", work_dir="runs", max_tokens=99)
    assert [score.score for score in result.scores] == [50]
    grades = [(row.answer, row.extracted, row.gold, row.correct) for row in result.samples]
    assert grades == [(r"\boxed{204}", "204", "204", True), (r"\boxed{204}", "204", "007", False)]
    assert (result.run_dir / "config.py").exists()
    with pytest.raises(ConfigError, match="repeats=0"):
        evaluate(path, "gsm8k", repeats=0)
    with pytest.raises(ConfigError, match="pass allow_code=True"):
        evaluate(path, "livecodebench")


def test_a_run_that_ends_without_a_score_fails(path, answering, monkeypatch):
    monkeypatch.setattr(FinalAnswerEvaluator, "score", lambda self, predictions: dict(note="none"))
    result = fastvllm("eval", path, "mine.csv", "--debug")
    assert result.exit_code == 1 and "scoring model/mine (it has no score)" in result.stderr


def test_warnings_name_flags_and_not_config_keys(path, answering, logged):
    flags = ["--max-tokens", "2", "--max-model-len", "999", "--temperature", "0", "--debug"]
    fastvllm("eval", thinking(path, "thinker"), "mine.csv", *flags)
    text = "\n".join(logged)
    for advice in ("by --max-tokens 2", "--max-model-len 999", "--temperature 0.6 --top-p 0.95"):
        assert advice in text
    assert not re.search("max_out_len|_kwargs", text)


@pytest.mark.parametrize(
    ("message", "for_eval", "for_evaluate"),
    [
        (
            "Set max_out_len_override=9 or more.",
            "Set --max-tokens 9 or more.",
            "Set max_tokens=9 or more.",
        ),
        (
            "Raise model_kwargs max_model_len, or set truncate_prompts=True on the model.",
            "Raise --max-model-len.",
            "Raise max_model_len.",
        ),
        (
            "generation_kwargs.top_p changed; use -r.",
            "--top-p changed; use -r.",
            "top_p changed; use resume=True.",
        ),
        ("/lora_path/a-r, `fastvllm run --limit`",) * 3,
    ],
)
def test_a_message_is_reworded_for_its_reader(message, for_eval, for_evaluate):
    assert reword(message) == message
    assert (reword(message, FLAGS), reword(message, KEYWORDS)) == (for_eval, for_evaluate)


def test_a_configs_own_range_is_repeated(path, answering):
    data = runs.dataset("own", [f"Q{n}?" for n in range(6)], reader=dict(test_range="[2:5]"))
    Path("own.py").write_text(f"datasets = {[data]!r}")
    flags = ["--repeats", "2", "--temperature", "1"]
    assert (
        scores(path, "own.py", *flags, "--limit", "2", "--skip-preflight")["own"]["questions"] == 2
    )
    assert scores(path, "own.py", *flags, "-r")["own"]["questions"] == 3
    asked = "".join(answering.tokenizer.decode(list(sent.tokens)) for sent in answering.requests)
    assert sorted(re.findall(r"Q(\d)", asked)) == list("223344")


def test_a_bare_resume_takes_the_run_of_these_tasks_and_keeps_its_old_config(path, answering):
    Path("other.csv").write_text("question,answer\nOther?,1\n")
    scores(path, "other.csv")
    scores(path, "mine.csv", "--limit", "1")
    assert scores(path, "mine.csv", "-r")["mine"]["questions"] == 2
    assert len(answering.requests) == 3
    assert len(list(Path("outputs/eval").glob("*/set_aside/*/config.py"))) == 1
