"""MMMU-Pro: college questions with images, in the standard setting of ten choices.

OpenCompass loads it through VLMEvalKit.
"""

from opencompass_fastvllm.tasks.benchmark import Benchmark, DatasetConfig, final_answer

BENCHMARK = Benchmark(
    name="mmmu-pro",
    title="MMMU-Pro, ten choices",
    questions=1_730,
    repeats=1,
    tokens=3_000,
    config=DatasetConfig("MMMU_Pro/MMMU_Pro_10c_vlmevalkit_gen", "mmmu_pro_datasets"),
    overrides=final_answer(choices="ABCDEFGHIJKL"),  # with room for a question that has more
)
