import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from opencompass.models import VLLMwithChatTemplate
from opencompass.tasks import OpenICLInferTask
from safetensors.torch import save_file

from opencompass_fastvllm import VLLMFastChat
from opencompass_fastvllm.inference.chat_model import Call
from opencompass_fastvllm.inference.generation_specs import Stops
from tests.real.conftest import ENGINE, KNOWS_THE_FIRST_ROWS
from tests.support.runs import RUN_DIR, column, opencompass, results, stock_dataset

# 64 rows at the dataset's own cap take a quarter of an hour on two cores.
FULL = bool(os.environ.get("FASTVLLM_TEST_FULL"))
PROMPTS = ["Name three colours.", "Say hello in Chinese characters.", "Count from one to ten."]


@pytest.fixture(scope="module")
def stock(model_path):
    options = dict(model_kwargs=dict(ENGINE, enable_lora=True), generation_kwargs={})
    return VLLMwithChatTemplate(model_path, **options)


def test_gsm8k_text_equals_stocks(stock, real_model, public_data):
    from mmengine.config import Config

    # Without AVX-512, the CPU build takes minutes over the few-shot prompt.
    config, rows = ("gsm8k_gen", 64) if FULL else ("gsm8k_0shot_v2_gen_a58960", 3)
    gsm8k = stock_dataset(f"gsm8k/{config}.py", rows)
    if not FULL:
        gsm8k["infer_cfg"]["inferencer"]["max_out_len"] = 32
    opencompass([real_model], [gsm8k], mode="all")
    theirs = dict(abbr="stock", batch_size=16)
    task = Config(dict(models=[theirs], datasets=[[gsm8k]], work_dir=str(RUN_DIR)))
    OpenICLInferTask(task).run(cur_model=stock, cur_model_abbr="stock")

    for key in ("origin_prompt", "gold"):
        assert column("gsm8k", key) == column("gsm8k", key, "stock")
    pairs = zip(column("gsm8k"), column("gsm8k", model="stock"), strict=True)
    differing = sum(ours != theirs for ours, theirs in pairs)
    print(f"rows that differ from stock's: {differing}")
    assert differing <= (2 if FULL else 0)  # a numerical tie can fall either way
    assert "accuracy" in results("gsm8k")


@pytest.mark.parametrize(
    "options",
    [
        dict(stopping_criteria=[",", "ello", " of"]),
        dict(stop=["e"], include_stop_str_in_output=True, min_tokens=3),
        dict(skip_special_tokens=False, repetition_penalty=1.3),
    ],
)
def test_stopping_equals_stocks(stock, real_model, options):
    ours = VLLMFastChat(real_model["path"], model_kwargs=ENGINE)
    with ThreadPoolExecutor() as threads:
        answers = list(
            threads.map(lambda prompt: ours.generate([prompt], 16, **options)[0], PROMPTS)
        )
    assert answers == stock.generate(PROMPTS, 16, **options)


def test_sampled_repeats_differ_and_are_reproducible(real_model):
    def sample():
        options = dict(model_kwargs=ENGINE, generation_kwargs=dict(temperature=1.0, seed=1))
        return VLLMFastChat(real_model["path"], **options).generate(["Tell a story."] * 3, 12)

    first = sample()
    assert len(set(first)) == 3 and sample() == first


@pytest.mark.parametrize("config", ["aime2024/aime2024_gen.py", "math/math_500_gen.py"])
def test_stock_maths_configs_run_to_a_score(real_model, public_data, config):
    data = stock_dataset(config, rows=2)
    opencompass([real_model | KNOWS_THE_FIRST_ROWS], [data], mode="all")
    assert results(data["abbr"])["accuracy"] == 50


def test_lora_text_equals_stocks(stock, model_path, tmp_path, monkeypatch):
    adapter = '{"r": 8, "lora_alpha": 16, "target_modules": ["down_proj"], "peft_type": "LORA"}'
    (tmp_path / "adapter_config.json").write_text(adapter)
    torch.manual_seed(0)
    weights = {
        f"base_model.model.model.layers.{layer}.mlp.down_proj.lora_{side}.weight": torch.randn(size)
        / 8
        for layer in range(30)
        for side, size in (("A", (8, 1536)), ("B", (576, 8)))
    }
    save_file(weights, Path(tmp_path, "adapter_model.safetensors"))
    without = stock.generate(PROMPTS, 6)
    monkeypatch.setattr(stock, "lora_path", str(tmp_path))
    ours = VLLMFastChat(model_path, model_kwargs=ENGINE, lora_path=str(tmp_path))
    assert ours.generate(PROMPTS, 6) == stock.generate(PROMPTS, 6) != without
    ours.close()


def test_a_sampled_prompt_may_be_split_over_steps(real_model):
    ours = VLLMFastChat(real_model["path"], model_kwargs=ENGINE)
    prompt = "word " * ENGINE["long_prefill_token_threshold"]
    assert ours.generate([prompt], 4, temperature=1.0, min_tokens=4) != [""]


def test_vllms_own_repetition_ending_is_a_loop_with_all_its_tokens(real_model):
    params = pytest.importorskip("vllm.sampling_params")
    if not hasattr(params, "RepetitionDetectionParams"):
        pytest.skip("this vLLM detects no repetition")
    ours = VLLMFastChat(real_model["path"], model_kwargs=ENGINE)
    options = dict(
        repetition_detection=params.RepetitionDetectionParams(1, 1, 3),
        allowed_token_ids=ours.tokenizer.encode("a"),
    )
    [outcome] = ours.chat_model.direct(["Hi"], Call(options, 20, Stops(), lambda: None))
    assert (outcome.text, outcome.finish_reason) == ("aaa", "loop")
