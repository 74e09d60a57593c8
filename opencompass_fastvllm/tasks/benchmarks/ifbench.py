"""IFBench: instructions that a program can check, of kinds that IFEval does not have."""

from opencompass_fastvllm.tasks.benchmark import Benchmark, DatasetConfig

BENCHMARK = Benchmark(
    name="ifbench",
    title="IFBench",
    questions=300,
    repeats=1,
    tokens=2_000,
    config=DatasetConfig("IFBench/IFBench_gen", "ifbench_datasets"),
    evaluator_class="opencompass_fastvllm.plugin.ifbench.LooseIFBenchEvaluator",
)
