"""The built-in benchmarks of `fastvllm eval`, one in each file.

To add one, copy a file, and name it in `BENCHMARKS` and in configs/benchmarks.py.
"""

import re

from opencompass_fastvllm.tasks.benchmark import QWQ_AIME as QWQ_AIME
from opencompass_fastvllm.tasks.benchmark import Benchmark as Benchmark
from opencompass_fastvllm.tasks.benchmarks import (
    aime2024,
    aime2025,
    aime2026,
    ceval,
    cmmlu,
    gpqa,
    gsm8k,
    hle,
    hmmt2025,
    hmmt2026,
    ifbench,
    ifeval,
    imo_answerbench,
    livecodebench,
    math500,
    mmlu_pro,
    mmmu_pro,
)

# `most_like` takes the first that matches.
BENCHMARKS: tuple[Benchmark, ...] = (
    aime2024.BENCHMARK,
    aime2025.BENCHMARK,
    aime2026.BENCHMARK,
    hmmt2026.BENCHMARK,
    hmmt2025.BENCHMARK,
    cmmlu.BENCHMARK,
    mmlu_pro.BENCHMARK,
    math500.BENCHMARK,
    gsm8k.BENCHMARK,
    gpqa.BENCHMARK,
    ifeval.BENCHMARK,
    livecodebench.BENCHMARK,
    ifbench.BENCHMARK,
    imo_answerbench.BENCHMARK,
    mmmu_pro.BENCHMARK,
    ceval.BENCHMARK,
    hle.BENCHMARK,
)
# The output length that is assumed for any other dataset, until it has outputs of its own.
UNKNOWN_LENGTH = 3_000
OTHER_NAMES = {"gpqadiamond": "gpqa", "hmmt": "hmmt2026", "lcb": "livecodebench"}


def named(name: str) -> Benchmark | None:
    """Return the benchmark of this name, ignoring case and punctuation."""
    wanted = OTHER_NAMES.get(_bare(name), _bare(name))
    return next((entry for entry in BENCHMARKS if _bare(entry.name) == wanted), None)


def most_like(abbr: str) -> Benchmark | None:
    """Guess which benchmark a dataset resembles, for scheduling and for time estimates."""
    bare = _bare(abbr)
    by_name = (entry for entry in BENCHMARKS if _holds(bare, _bare(entry.name)))
    similar = (entry for entry in BENCHMARKS if any(name in bare for name in entry.similar_names))
    return next(by_name, None) or next(similar, None)


def hinted_length(abbr: str, output_limit: int | None) -> int:
    """Estimate the mean output length of a dataset, in tokens."""
    hint = entry.tokens if (entry := most_like(abbr)) else UNKNOWN_LENGTH
    return min(hint, output_limit or hint)


def _holds(abbr: str, name: str) -> bool:
    # So short a name as hle is also inside other words.
    return name in abbr if len(name) > 3 else abbr.startswith(name)


def _bare(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())
