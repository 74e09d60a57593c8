"""The papers and model cards that published scores come from."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, eq=False)
class Citation:
    title: str
    # The output limit and the repeats for each benchmark, where the source gives them.
    output_limits: Mapping[str, int] = field(default_factory=dict)
    repeats: Mapping[str, int] = field(default_factory=dict)


R1 = Citation(
    "the README of deepseek-ai/DeepSeek-R1",
    output_limits={"aime2024": 32768, "math500": 32768, "gpqa": 32768},
    repeats={"aime2024": 64, "math500": 64, "gpqa": 64},
)
QWEN3 = Citation(
    "the Qwen3 report, arXiv 2505.09388",
    output_limits={
        "aime2024": 38912,
        "aime2025": 38912,
        "math500": 32768,
        "gpqa": 32768,
        "ifeval": 32768,
    },
    repeats={"aime2024": 64, "aime2025": 64, "gpqa": 10},
)
# The report gives its output limits for Qwen3 alone, and not for the models that it compares.
QWEN3_BASELINES = Citation(QWEN3.title, repeats=QWEN3.repeats)
GPT_OSS = Citation("the gpt-oss model card, arXiv 2508.10925")
SMOLLM3 = Citation("the model card of HuggingFaceTB/SmolLM3-3B")
