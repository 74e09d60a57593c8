"""MATH-500: 500 competition problems from the MATH test set."""

from opencompass_fastvllm.tasks import sources
from opencompass_fastvllm.tasks.benchmark import (
    Benchmark,
    DatasetConfig,
    final_answer,
)

BENCHMARK = Benchmark(
    name="math500",
    title="MATH-500",
    questions=500,
    repeats=1,
    tokens=4_000,
    similar_names=("math", "amc"),
    config=DatasetConfig("math/math_500_gen", "math_datasets"),
    overrides=final_answer(),
    published={
        sources.QWEN3_BASELINES: {"QwQ-32B": 98.0},
        sources.R1: {
            "DeepSeek-R1-Distill-Qwen-1.5B": 83.9,
            "DeepSeek-R1-Distill-Qwen-7B": 92.8,
            "DeepSeek-R1-Distill-Qwen-14B": 93.9,
            "DeepSeek-R1-Distill-Qwen-32B": 94.3,
            "DeepSeek-R1-Distill-Llama-8B": 89.1,
            "DeepSeek-R1-Distill-Llama-70B": 94.5,
        },
        sources.QWEN3: {
            "Qwen3-1.7B": 93.4,
            "Qwen3-4B": 97.0,
            "Qwen3-8B": 97.4,
            "Qwen3-14B": 96.8,
            "Qwen3-32B": 97.2,
            "Qwen3-30B-A3B": 98.0,
        },
    },
)
