"""Real engines are slow to start, so tests share one wherever they can."""

from pathlib import Path

import pytest

from tests.support import runs

GPUS = int(Path("/dev/nvidiactl").exists())
ENGINE = dict(
    dtype="float32",
    enforce_eager=True,
    max_model_len=2048,
    gpu_memory_utilization=0.2,
    long_prefill_token_threshold=512,  # or scoring would restart the engine to set it
)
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
            # Tests that share an engine must run in one process.
            shares = "real_model" in item.fixturenames
            item.add_marker(pytest.mark.xdist_group("shared" if shares else item.path.stem))


@pytest.fixture(scope="session")
def real_model(model_path):
    """A model's config. Every model made from it in this process uses the same engine."""
    from opencompass_fastvllm import VLLMFastChat

    holder = VLLMFastChat(model_path, model_kwargs=ENGINE)
    yield runs.model(model_path, model_kwargs=ENGINE, run_cfg=dict(num_gpus=GPUS))
    holder.close()
