"""AIME 2025: the 30 problems of that year's two exams."""

from opencompass_fastvllm.tasks import sources
from opencompass_fastvllm.tasks.benchmark import (
    MATH_PROMPT_ON_QUESTION,
    QWQ_AIME,
    Benchmark,
    DatasetConfig,
    final_answer,
)

BENCHMARK = Benchmark(
    name="aime2025",
    title="AIME 2025",
    questions=30,
    repeats=8,
    tokens=12_000,
    lengths=QWQ_AIME,
    config=DatasetConfig("aime2025/aime2025_cascade_eval_gen_5e9f4f", "aime2025_datasets"),
    prompt=MATH_PROMPT_ON_QUESTION,
    overrides=final_answer(),
    published={
        sources.QWEN3_BASELINES: {"QwQ-32B": 69.5},
        sources.QWEN3: {
            "Qwen3-1.7B": 36.8,
            "Qwen3-4B": 65.6,
            "Qwen3-8B": 67.3,
            "Qwen3-14B": 70.4,
            "Qwen3-32B": 72.9,
            "Qwen3-30B-A3B": 70.9,
        },
        sources.GPT_OSS: {
            "gpt-oss-20b, medium": 72.1,
            "gpt-oss-20b, low": 37.1,
            "gpt-oss-20b, high": 91.7,
            "gpt-oss-120b, medium": 80.0,
            "gpt-oss-120b, low": 50.4,
            "gpt-oss-120b, high": 92.5,
        },
        sources.SMOLLM3: {
            "SmolLM3-3B": 36.7,
            "SmolLM3-3B, not thinking": 9.3,
        },
    },
)
