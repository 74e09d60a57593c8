"""Real engines are slow to start, so tests share one wherever they can."""

import shutil
from pathlib import Path

import pytest
import torch
from transformers import AutoConfig, AutoModelForImageTextToText

from tests.support import runs

GPUS = int(Path("/dev/nvidiactl").exists())
# A CPU engine fills its whole KV cache with zeros as it starts.
SMALL_CACHE = {} if GPUS else dict(block_size=128, num_gpu_blocks_override=48)
ENGINE = dict(
    dtype="float32",
    enforce_eager=True,
    max_model_len=2048,
    gpu_memory_utilization=0.2,
    # An engine warms up on a step of this size.
    max_num_batched_tokens=512,
    max_num_seqs=16,
    **SMALL_CACHE,
    long_prefill_token_threshold=512,  # or scoring would restart the engine to set it
)
# Each group runs in one process. The files that are not named here share an engine.
GROUPS = {
    "test_check": "ray",
    "test_local_contract": "ray",
    "test_ray": "ray",
    "test_server_contract": "server",
    "test_tensor_parallel": "server",  # it watches /dev/shm, which a server also uses
}
# Under this template the real model copies out the answer to the first row of AIME and of MATH.
COPYING = (
    "{% set asked = messages[-1].content %}"
    "{% set answer = 'ANSWER: C' if 'LETTER' in asked else '$\\\\boxed{204}$' if 'Aya' in asked "
    "else '$\\\\boxed{(3, \\\\frac{\\\\pi}{2})}$' if 'polar' in asked else '$\\\\boxed{0}$' %}"
    "{% for _ in range(4) %}Copy: {{ answer }}\n{% endfor %}Copy:"
)
KNOWS_THE_FIRST_ROWS = dict(
    chat_template_kwargs=dict(chat_template=COPYING),
    generation_kwargs=dict(stop=["\n"]),
    max_out_len_override=32,
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.engine)
            item.add_marker(pytest.mark.xdist_group(GROUPS.get(item.path.stem, "shared")))


@pytest.fixture(scope="session")
def real_model(model_path):
    """A model's config. Every model made from it in this process uses the same engine."""
    from opencompass_fastvllm import VLLMFastChat

    holder = VLLMFastChat(model_path, model_kwargs=ENGINE)
    yield runs.model(model_path, model_kwargs=ENGINE, run_cfg=dict(num_gpus=GPUS))
    holder.close()


@pytest.fixture(scope="session")
def tiny_vision_path(vision_path, tmp_path_factory):
    """SmolVLM's tokenizer and images, with a few random weights. A picture takes it no time."""
    config, folder = AutoConfig.from_pretrained(vision_path), tmp_path_factory.mktemp("tiny")
    sizes = dict(hidden_size=128, intermediate_size=128, num_attention_heads=2)
    config.text_config.update(sizes | dict(num_hidden_layers=2, num_key_value_heads=1))
    config.vision_config.update(sizes | dict(num_hidden_layers=1))
    model = AutoModelForImageTextToText.from_config(config)
    # With this seed, no greedy token of the contract's story is within 0.003 of a tie.
    draws = torch.Generator().manual_seed(7)
    for name, weights in model.named_parameters():
        if "norm" not in name:
            weights.data = torch.randn(weights.shape, generator=draws) / 8
    shutil.copytree(
        vision_path, folder, dirs_exist_ok=True, ignore=lambda *_: ["model.safetensors"]
    )
    model.float().save_pretrained(folder)
    return str(folder)
