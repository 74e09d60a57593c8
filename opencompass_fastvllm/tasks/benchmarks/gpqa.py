"""GPQA Diamond: graduate-level science questions with four choices."""

from opencompass_fastvllm.tasks import sources
from opencompass_fastvllm.tasks.benchmark import (
    Benchmark,
    DatasetConfig,
    final_answer,
)

BENCHMARK = Benchmark(
    name="gpqa",
    title="GPQA Diamond",
    questions=198,
    repeats=1,
    tokens=4_000,
    config=DatasetConfig("gpqa/gpqa_openai_simple_evals_gen_5aeece", "gpqa_datasets"),
    overrides=final_answer(choices="ABCD"),
    published={
        sources.QWEN3_BASELINES: {"QwQ-32B": 65.6},
        sources.R1: {
            "DeepSeek-R1-Distill-Qwen-1.5B": 33.8,
            "DeepSeek-R1-Distill-Qwen-7B": 49.1,
            "DeepSeek-R1-Distill-Qwen-14B": 59.1,
            "DeepSeek-R1-Distill-Qwen-32B": 62.1,
            "DeepSeek-R1-Distill-Llama-8B": 49.0,
            "DeepSeek-R1-Distill-Llama-70B": 65.2,
        },
        sources.QWEN3: {
            "Qwen3-1.7B": 40.1,
            "Qwen3-4B": 55.9,
            "Qwen3-8B": 62.0,
            "Qwen3-14B": 64.0,
            "Qwen3-32B": 68.4,
            "Qwen3-30B-A3B": 65.8,
        },
        sources.GPT_OSS: {
            "gpt-oss-20b, medium": 66.0,
            "gpt-oss-20b, low": 56.8,
            "gpt-oss-20b, high": 71.5,
            "gpt-oss-120b, medium": 73.1,
            "gpt-oss-120b, low": 67.1,
            "gpt-oss-120b, high": 80.1,
        },
        sources.SMOLLM3: {
            "SmolLM3-3B": 41.7,
            "SmolLM3-3B, not thinking": 35.7,
        },
    },
)
