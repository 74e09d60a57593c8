"""HMMT: the 33 problems of the February 2026 tournament."""

from opencompass_fastvllm.tasks.benchmark import (
    MATH_PROMPT_ON_PROBLEM,
    QWQ_AIME,
    Benchmark,
    DatasetConfig,
    final_answer,
)

BENCHMARK = Benchmark(
    name="hmmt2026",
    title="HMMT, February 2026",
    questions=33,
    repeats=8,
    tokens=12_000,
    similar_names=("hmmt", "olym"),
    lengths=QWQ_AIME,
    config=DatasetConfig("hmmt2026/hmmt2026_cascade_eval_gen_6ff468", "hmmt2026_datasets"),
    prompt=MATH_PROMPT_ON_PROBLEM,
    overrides=final_answer(),
)
