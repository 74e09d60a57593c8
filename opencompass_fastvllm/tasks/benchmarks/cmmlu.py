"""CMMLU: Chinese questions with four choices, as one dataset for each of 67 subjects."""

from opencompass_fastvllm.tasks.benchmark import Benchmark, DatasetConfig, final_answer

BENCHMARK = Benchmark(
    name="cmmlu",
    title="CMMLU",
    questions=11_582,
    repeats=1,
    tokens=1_200,
    datasets=67,
    config=DatasetConfig("cmmlu/cmmlu_0shot_cot_gen_305931", "cmmlu_datasets"),
    overrides=final_answer(choices="ABCD"),
)
