"""AIME 2024: the 30 problems of that year's two exams."""

from opencompass_fastvllm.tasks import sources
from opencompass_fastvllm.tasks.benchmark import (
    QWQ_AIME,
    Benchmark,
    DatasetConfig,
    final_answer,
)

BENCHMARK = Benchmark(
    name="aime2024",
    title="AIME 2024",
    questions=30,
    repeats=8,
    tokens=12_000,
    similar_names=("aime",),
    lengths=QWQ_AIME,
    config=DatasetConfig("aime2024/aime2024_gen_17d799", "aime2024_datasets"),
    overrides=final_answer(),
    published={
        sources.QWEN3_BASELINES: {"QwQ-32B": 79.5},
        sources.R1: {
            "DeepSeek-R1-Distill-Qwen-1.5B": 28.9,
            "DeepSeek-R1-Distill-Qwen-7B": 55.5,
            "DeepSeek-R1-Distill-Qwen-14B": 69.7,
            "DeepSeek-R1-Distill-Qwen-32B": 72.6,
            "DeepSeek-R1-Distill-Llama-8B": 50.4,
            "DeepSeek-R1-Distill-Llama-70B": 70.0,
        },
        sources.QWEN3: {
            "Qwen3-1.7B": 48.3,
            "Qwen3-4B": 73.8,
            "Qwen3-8B": 76.0,
            "Qwen3-14B": 79.3,
            "Qwen3-32B": 81.4,
            "Qwen3-30B-A3B": 80.4,
        },
        sources.GPT_OSS: {
            "gpt-oss-20b, medium": 80.0,
            "gpt-oss-20b, low": 42.1,
            "gpt-oss-20b, high": 92.1,
            "gpt-oss-120b, medium": 80.4,
            "gpt-oss-120b, low": 56.3,
            "gpt-oss-120b, high": 95.8,
        },
    },
)
