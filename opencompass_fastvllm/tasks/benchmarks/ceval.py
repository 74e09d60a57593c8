"""C-Eval: Chinese exams with four choices. Its validation split, as 52 subjects."""

from opencompass_fastvllm.tasks.benchmark import Benchmark, DatasetConfig, final_answer

BENCHMARK = Benchmark(
    name="ceval",
    title="C-Eval, validation",
    questions=1_346,
    repeats=1,
    tokens=1_500,
    datasets=52,
    config=DatasetConfig("ceval/ceval_zero_shot_gen_bd40ef", "ceval_datasets"),
    overrides=final_answer(choices="ABCD"),
)
