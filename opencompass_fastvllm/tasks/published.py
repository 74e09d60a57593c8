"""What models' makers publish: sampling, and scores. docs/eval.md says how each source was read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePath

R1_SAMPLING = {"temperature": 0.6, "top_p": 0.95}
QWQ_SAMPLING = {**R1_SAMPLING, "top_k": 40}
QWEN3_SAMPLING = {**R1_SAMPLING, "top_k": 20}
GPT_OSS_SAMPLING = {"temperature": 1.0, "top_p": 1.0}


@dataclass(frozen=True)
class Citation:
    title: str
    benchmarks: tuple[str, ...]
    # By benchmark, where the source says.
    caps: Mapping[str, int] = field(default_factory=dict)
    repeats: Mapping[str, int] = field(default_factory=dict)


_R1_SETS = ("aime2024", "math500", "gpqa")
_QWEN_SETS = ("aime2024", "aime2025", "math500", "gpqa", "ifeval")
R1 = Citation(
    "the README of deepseek-ai/DeepSeek-R1",
    _R1_SETS,
    dict.fromkeys(_R1_SETS, 32768),
    dict.fromkeys(_R1_SETS, 64),
)
QWEN3 = Citation(
    "the Qwen3 report, arXiv 2505.09388",
    _QWEN_SETS,
    dict.fromkeys(_QWEN_SETS, 32768) | {"aime2024": 38912, "aime2025": 38912},
    {"aime2024": 64, "aime2025": 64, "gpqa": 10},
)
# It gives its settings for Qwen3 alone.
QWEN3_BASELINES = Citation(QWEN3.title, _QWEN_SETS, repeats=QWEN3.repeats)
GPT_OSS = Citation("the gpt-oss model card, arXiv 2508.10925", ("aime2024", "aime2025", "gpqa"))
SMOLLM3 = Citation("the model card of HuggingFaceTB/SmolLM3-3B", ("aime2025", "gpqa", "ifeval"))


@dataclass(frozen=True)
class Published:
    model: str
    sampling: Mapping[str, float]
    source: Citation
    scores: tuple[float, ...]  # in the order of the source's benchmarks
    # The chat template's arguments. A model's first entry has the template's defaults.
    mode: Mapping[str, object] = field(default_factory=dict)

    def score(self, benchmark: str) -> float | None:
        return dict(zip(self.source.benchmarks, self.scores, strict=True)).get(benchmark)


THINKING, NOT_THINKING = {"enable_thinking": True}, {"enable_thinking": False}
LOW, MEDIUM, HIGH = ({"reasoning_effort": effort} for effort in ("low", "medium", "high"))
PUBLISHED = (
    Published("QwQ-32B", QWQ_SAMPLING, QWEN3_BASELINES, (79.5, 69.5, 98.0, 65.6, 83.9)),
    Published("DeepSeek-R1-Distill-Qwen-1.5B", R1_SAMPLING, R1, (28.9, 83.9, 33.8)),
    Published("DeepSeek-R1-Distill-Qwen-7B", R1_SAMPLING, R1, (55.5, 92.8, 49.1)),
    Published("DeepSeek-R1-Distill-Qwen-14B", R1_SAMPLING, R1, (69.7, 93.9, 59.1)),
    Published("DeepSeek-R1-Distill-Qwen-32B", R1_SAMPLING, R1, (72.6, 94.3, 62.1)),
    Published("DeepSeek-R1-Distill-Llama-8B", R1_SAMPLING, R1, (50.4, 89.1, 49.0)),
    Published("DeepSeek-R1-Distill-Llama-70B", R1_SAMPLING, R1, (70.0, 94.5, 65.2)),
    Published("Qwen3-1.7B", QWEN3_SAMPLING, QWEN3, (48.3, 36.8, 93.4, 40.1, 72.5), THINKING),
    Published("Qwen3-4B", QWEN3_SAMPLING, QWEN3, (73.8, 65.6, 97.0, 55.9, 81.9), THINKING),
    Published("Qwen3-8B", QWEN3_SAMPLING, QWEN3, (76.0, 67.3, 97.4, 62.0, 85.0), THINKING),
    Published("Qwen3-14B", QWEN3_SAMPLING, QWEN3, (79.3, 70.4, 96.8, 64.0, 85.4), THINKING),
    Published("Qwen3-32B", QWEN3_SAMPLING, QWEN3, (81.4, 72.9, 97.2, 68.4, 85.0), THINKING),
    Published("Qwen3-30B-A3B", QWEN3_SAMPLING, QWEN3, (80.4, 70.9, 98.0, 65.8, 86.5), THINKING),
    Published("gpt-oss-20b", GPT_OSS_SAMPLING, GPT_OSS, (80.0, 72.1, 66.0), MEDIUM),
    Published("gpt-oss-20b", GPT_OSS_SAMPLING, GPT_OSS, (42.1, 37.1, 56.8), LOW),
    Published("gpt-oss-20b", GPT_OSS_SAMPLING, GPT_OSS, (92.1, 91.7, 71.5), HIGH),
    Published("gpt-oss-120b", GPT_OSS_SAMPLING, GPT_OSS, (80.4, 80.0, 73.1), MEDIUM),
    Published("gpt-oss-120b", GPT_OSS_SAMPLING, GPT_OSS, (56.3, 50.4, 67.1), LOW),
    Published("gpt-oss-120b", GPT_OSS_SAMPLING, GPT_OSS, (95.8, 92.5, 80.1), HIGH),
    Published("SmolLM3-3B", R1_SAMPLING, SMOLLM3, (36.7, 41.7, 71.2), THINKING),
    Published("SmolLM3-3B", R1_SAMPLING, SMOLLM3, (9.3, 35.7, 76.7), NOT_THINKING),
)


def published_for(path: str, template_kwargs: Mapping[str, object]) -> Published | None:
    """By the exact name of its folder or repository, since a fine-tune is another model."""
    parts = PurePath(path).parts
    in_hub_cache = parts[-2:-1] == ("snapshots",) and len(parts) > 2
    name = parts[-3].rpartition("--")[2] if in_hub_cache else PurePath(path).name
    for entry in PUBLISHED:
        same_mode = all(
            template_kwargs.get(key, value) == value for key, value in entry.mode.items()
        )
        if entry.model.lower() == name.lower() and same_mode:
            return entry
    return None
