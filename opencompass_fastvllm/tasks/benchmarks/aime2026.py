"""AIME 2026: the 30 problems of that year's two exams."""

from opencompass_fastvllm.tasks.benchmark import (
    MATH_PROMPT_ON_PROBLEM,
    QWQ_AIME,
    Benchmark,
    DatasetConfig,
    final_answer,
)

BENCHMARK = Benchmark(
    name="aime2026",
    title="AIME 2026",
    questions=30,
    repeats=8,
    tokens=12_000,
    lengths=QWQ_AIME,
    config=DatasetConfig("aime2026/aime2026_cascade_eval_gen_6ff468", "aime2026_datasets"),
    prompt=MATH_PROMPT_ON_PROBLEM,
    overrides=final_answer(),
)
