"""GSM8K: grade-school word problems."""

from opencompass_fastvllm.tasks.benchmark import (
    MATH_PROMPT_ON_QUESTION,
    Benchmark,
    DatasetConfig,
    final_answer,
)

BENCHMARK = Benchmark(
    name="gsm8k",
    title="GSM8K",
    questions=1_319,
    repeats=1,
    tokens=1_000,
    similar_names=("gsm",),
    config=DatasetConfig("gsm8k/gsm8k_0shot_v2_gen_a58960", "gsm8k_datasets"),
    prompt=MATH_PROMPT_ON_QUESTION,
    overrides=final_answer(),
)
