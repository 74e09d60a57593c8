"""LiveCodeBench v6: programming problems, graded by running the generated code."""

from opencompass_fastvllm.tasks.benchmark import Benchmark, DatasetConfig

BENCHMARK = Benchmark(
    name="livecodebench",
    title="LiveCodeBench v6",
    questions=175,
    repeats=1,
    tokens=12_000,
    similar_names=("lcb",),
    runs_code=True,
    config=DatasetConfig("livecodebench/livecodebench_v6_academic", "LCBCodeGeneration_dataset"),
    evaluator_class="opencompass_fastvllm.plugin.code_evaluator.LiveCodeBenchEvaluator",
    overrides={"abbr": "livecodebench", "n": 1},
)
