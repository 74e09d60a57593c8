import json
import re
from pathlib import Path

import pytest

from opencompass_fastvllm.settings.model import ModelSettings
from opencompass_fastvllm.workflows.config import benchmarks
from opencompass_fastvllm.workflows.config.files import read_plain, recipes
from tests.support import recipes as support
from tests.support.commands import fastvllm
from tests.support.model_configs import folder


@pytest.mark.parametrize("recipe", recipes())
def test_published_sampling_and_no_hidden_output_limit(recipe):
    config = read_plain(recipe)
    [model] = config["models"]
    top_k = dict(top_k=40) if "qwq" in recipe else {}
    assert model["generation_kwargs"] == dict(temperature=0.6, top_p=0.95, **top_k)
    assert model["max_out_len"] == 32768 <= model["model_kwargs"]["max_model_len"] - 4096
    assert (
        ("quantization" in model["model_kwargs"]) == ("fp8" in recipe) == ("fp8" in model["abbr"])
    )
    # So one of them, run end to end, stands for all.
    assert all(
        config[key] == read_plain("qwq_32b_2xl20")[key] for key in ("datasets", "infer", "eval")
    )
    ModelSettings.parse(model)
    repeats = {dataset["abbr"]: dataset.get("n", 1) for dataset in config["datasets"]}
    assert repeats == {"aime2024": 8, "math-500": 1, "GPQA_diamond": 1}
    assert not re.search("max_out_len|stopping_criteria|judge", str(config["datasets"]))


def test_reading_the_benchmarks_leaves_a_recipes_classes_as_names():
    benchmarks._read.cache_clear()
    [dataset, *_] = read_plain("qwq_32b_2xl20")["datasets"]
    assert dataset["eval_cfg"]["evaluator"]["type"] == "opencompass_fastvllm.FinalAnswerEvaluator"


def test_a_whole_recipe_by_name_gives_the_score_that_its_answers_earn(
    path, engine, public_data, monkeypatch
):
    monkeypatch.setenv("COMPASS_DATA_CACHE", support.data_folder(public_data))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")

    def answer(prompt):
        text = "**ANSWER:** C" if "LETTER" in prompt else r"\boxed{204}"
        return engine.tokenizer.encode(f"So \\boxed{{3}}. Answer: B\n</think>\n\n{text}")

    engine.answer = answer
    assert fastvllm("run", "qwq_32b_2xl20", "--path", path, "--debug").exit_code == 0
    scores = {
        file.stem: round(next(iter(json.loads(file.read_bytes()).values())), 1)
        for file in Path("outputs").glob("*/*/results/qwq-32b/*.json")
    }
    assert scores == {"aime2024": 3.3, "math-500": 0.2, "GPQA_diamond": 33.3}
    assert len(engine.requests) == 240 + 500 + 3


def test_the_l20_recipes_fit_those_gpus():
    for recipe in ("qwq_32b_2xl20", "qwq_32b_2xl20_fp8"):
        config = support.swapped(recipe, path=folder("32B"))
        plan = json.loads(fastvllm("plan", config, "--gpus", "2xL20", "--json").stdout)
        assert plan["kv_tokens"] > 2 * 36864 and "'top_k': 40" in plan["config"]
