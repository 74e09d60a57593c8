"""IFEval: instructions that a program can check, graded by OpenCompass's evaluator."""

from opencompass_fastvllm.tasks import sources
from opencompass_fastvllm.tasks.benchmark import (
    Benchmark,
    DatasetConfig,
)

BENCHMARK = Benchmark(
    name="ifeval",
    title="IFEval",
    questions=541,
    repeats=1,
    tokens=1_500,
    config=DatasetConfig("IFEval/IFEval_gen_353ae7", "ifeval_datasets"),
    published={
        sources.QWEN3_BASELINES: {"QwQ-32B": 83.9},
        sources.QWEN3: {
            "Qwen3-1.7B": 72.5,
            "Qwen3-4B": 81.9,
            "Qwen3-8B": 85.0,
            "Qwen3-14B": 85.4,
            "Qwen3-32B": 85.0,
            "Qwen3-30B-A3B": 86.5,
        },
        sources.SMOLLM3: {
            "SmolLM3-3B": 71.2,
            "SmolLM3-3B, not thinking": 76.7,
        },
    },
)
