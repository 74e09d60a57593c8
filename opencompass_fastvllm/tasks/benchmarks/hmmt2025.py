"""HMMT: the 30 problems of the February 2025 tournament, in MathArena's copy on Hugging Face.

OpenCompass's own config for it names a file that OpenCompass cannot download.
"""

from opencompass_fastvllm.tasks.benchmark import (
    MATH_PROMPT_ON_PROBLEM,
    QWQ_AIME,
    Benchmark,
    DatasetConfig,
    final_answer,
)

BENCHMARK = Benchmark(
    name="hmmt2025",
    title="HMMT, February 2025",
    questions=30,
    repeats=8,
    tokens=12_000,
    lengths=QWQ_AIME,
    config=DatasetConfig("hmmt2026/hmmt2026_cascade_eval_gen_6ff468", "hmmt2026_datasets"),
    prompt=MATH_PROMPT_ON_PROBLEM,
    overrides={
        "abbr": "hmmt2025",
        "type": "opencompass.datasets.HFDataset",
        "path": "MathArena/hmmt_feb_2025",
        "split": "train",
        **final_answer(),
    },
)
