"""The models that have published scores, with the sampling that their authors recommend."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePath

from opencompass_fastvllm.tasks.benchmarks import named
from opencompass_fastvllm.tasks.sources import (
    GPT_OSS,
    QWEN3,
    QWEN3_BASELINES,
    R1,
    SMOLLM3,
    Citation,
)

R1_SAMPLING = {"temperature": 0.6, "top_p": 0.95}
QWQ_SAMPLING = {**R1_SAMPLING, "top_k": 40}
QWEN3_SAMPLING = {**R1_SAMPLING, "top_k": 20}
GPT_OSS_SAMPLING = {"temperature": 1.0, "top_p": 1.0}


@dataclass(frozen=True)
class Published:
    model: str
    sampling: Mapping[str, float]
    source: Citation
    # The chat template's arguments. A model's first entry has the template's defaults.
    mode: Mapping[str, object] = field(default_factory=dict)

    @property
    def label(self) -> str:
        """Return the key of this model and mode in a benchmark's published scores."""
        mode = "not thinking" if self.mode == NOT_THINKING else self.mode.get("reasoning_effort")
        return f"{self.model}, {mode}" if mode else self.model

    def score(self, benchmark: str) -> float | None:
        entry = named(benchmark)
        return entry.published.get(self.source, {}).get(self.label) if entry else None


THINKING, NOT_THINKING = {"enable_thinking": True}, {"enable_thinking": False}
LOW, MEDIUM, HIGH = ({"reasoning_effort": effort} for effort in ("low", "medium", "high"))
PUBLISHED = (
    Published("QwQ-32B", QWQ_SAMPLING, QWEN3_BASELINES),
    Published("DeepSeek-R1-Distill-Qwen-1.5B", R1_SAMPLING, R1),
    Published("DeepSeek-R1-Distill-Qwen-7B", R1_SAMPLING, R1),
    Published("DeepSeek-R1-Distill-Qwen-14B", R1_SAMPLING, R1),
    Published("DeepSeek-R1-Distill-Qwen-32B", R1_SAMPLING, R1),
    Published("DeepSeek-R1-Distill-Llama-8B", R1_SAMPLING, R1),
    Published("DeepSeek-R1-Distill-Llama-70B", R1_SAMPLING, R1),
    Published("Qwen3-1.7B", QWEN3_SAMPLING, QWEN3, THINKING),
    Published("Qwen3-4B", QWEN3_SAMPLING, QWEN3, THINKING),
    Published("Qwen3-8B", QWEN3_SAMPLING, QWEN3, THINKING),
    Published("Qwen3-14B", QWEN3_SAMPLING, QWEN3, THINKING),
    Published("Qwen3-32B", QWEN3_SAMPLING, QWEN3, THINKING),
    Published("Qwen3-30B-A3B", QWEN3_SAMPLING, QWEN3, THINKING),
    Published("gpt-oss-20b", GPT_OSS_SAMPLING, GPT_OSS, MEDIUM),
    Published("gpt-oss-20b", GPT_OSS_SAMPLING, GPT_OSS, LOW),
    Published("gpt-oss-20b", GPT_OSS_SAMPLING, GPT_OSS, HIGH),
    Published("gpt-oss-120b", GPT_OSS_SAMPLING, GPT_OSS, MEDIUM),
    Published("gpt-oss-120b", GPT_OSS_SAMPLING, GPT_OSS, LOW),
    Published("gpt-oss-120b", GPT_OSS_SAMPLING, GPT_OSS, HIGH),
    Published("SmolLM3-3B", R1_SAMPLING, SMOLLM3, THINKING),
    Published("SmolLM3-3B", R1_SAMPLING, SMOLLM3, NOT_THINKING),
)


def published_for(path: str, template_kwargs: Mapping[str, object]) -> Published | None:
    """Find a model by its folder's or repository's exact name, so that no fine-tune matches."""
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
