"""MMLU-Pro: questions with up to ten choices, as one dataset for each of 14 subjects."""

from opencompass_fastvllm.tasks.benchmark import Benchmark, DatasetConfig, final_answer

BENCHMARK = Benchmark(
    name="mmlu-pro",
    title="MMLU-Pro",
    questions=12_032,
    repeats=1,
    tokens=3_000,
    datasets=14,
    config=DatasetConfig("mmlu_pro/mmlu_pro_0shot_cot_gen_08c1de", "mmlu_pro_datasets"),
    overrides=final_answer(choices="ABCDEFGHIJ"),
)
