"""The benchmarks that `fastvllm eval` knows by name. configs/benchmarks.py has their datasets."""

import re
from dataclasses import dataclass

# For a dataset that is none of these, until its own outputs say otherwise.
UNKNOWN_LENGTH = 3_000
# QwQ-32B on AIME 2025, in Qwen tokens, counted on outputs published in
# tianyi-lab/MiP-Overthinking and AngelaZZZ-611/reasoning_models_probing.
QWQ_AIME = (
    3725, 3927, 4443, 4687, 4688, 5598, 6741, 7302, 8605, 9446, 10659, 11177, 12867, 13131, 13422,
    13643, 13732, 14128, 14936, 15720, 16215, 19555, 22820, 23920, 25960, 31786, 32301, 32302,
    32767, 32768,
)  # fmt: skip


@dataclass(frozen=True)
class Benchmark:
    name: str
    title: str
    questions: int
    repeats: int
    tokens: int  # a rough mean of a reasoning model's outputs
    # A dataset whose abbr holds one of these is taken to be like it.
    akin: tuple[str, ...] = ()
    lengths: tuple[int, ...] = ()  # equally likely ones, where they have been counted
    datasets: int = 1
    runs_code: bool = False

    @property
    def variable(self) -> str:
        """In configs/benchmarks.py."""
        return self.name.replace("-", "_")


BENCHMARKS = (
    Benchmark("aime2024", "AIME 2024", 30, 8, 12_000, ("aime",), QWQ_AIME),
    Benchmark("aime2025", "AIME 2025", 30, 8, 12_000, (), QWQ_AIME),
    Benchmark("aime2026", "AIME 2026", 30, 8, 12_000, (), QWQ_AIME),
    Benchmark("hmmt2026", "HMMT, February 2026", 33, 8, 12_000, ("hmmt", "olym"), QWQ_AIME),
    Benchmark("mmlu-pro", "MMLU-Pro", 12_032, 1, 3_000, datasets=14),
    Benchmark("math500", "MATH-500", 500, 1, 4_000, ("math", "amc")),
    Benchmark("gsm8k", "GSM8K", 1_319, 1, 1_000, ("gsm",)),
    Benchmark("gpqa", "GPQA Diamond", 198, 1, 4_000),
    Benchmark("ifeval", "IFEval", 541, 1, 1_500),
    Benchmark("livecodebench", "LiveCodeBench v6", 175, 1, 12_000, ("lcb",), runs_code=True),
)
OTHER_NAMES = {"gpqadiamond": "gpqa", "hmmt": "hmmt2026", "lcb": "livecodebench"}


def named(name: str) -> Benchmark | None:
    """However it is spaced or capitalised."""
    wanted = OTHER_NAMES.get(_bare(name), _bare(name))
    return next((entry for entry in BENCHMARKS if _bare(entry.name) == wanted), None)


def most_like(abbr: str) -> Benchmark | None:
    """A guess, which is good enough to order and to plan by."""
    by_name = (entry for entry in BENCHMARKS if _bare(entry.name) in _bare(abbr))
    akin = (entry for entry in BENCHMARKS if any(word in _bare(abbr) for word in entry.akin))
    return next(by_name, None) or next(akin, None)


def hinted_length(abbr: str, cap: int | None) -> int:
    hint = entry.tokens if (entry := most_like(abbr)) else UNKNOWN_LENGTH
    return min(hint, cap or hint)


def _bare(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())
