"""Humanity's Last Exam: its questions that have no image. The data is gated on Hugging Face."""

from opencompass_fastvllm.tasks.benchmark import Benchmark, DatasetConfig, final_answer

BENCHMARK = Benchmark(
    name="hle",
    title="Humanity's Last Exam, text only",
    questions=2_158,
    repeats=1,
    tokens=10_000,
    config=DatasetConfig("HLE/hle_llmverify_gen_6ff468", "hle_datasets"),
    overrides={"abbr": "hle", **final_answer()},
    needs_judge=True,
)
