"""What defines a built-in benchmark, and the parts that several of them share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opencompass_fastvllm.tasks.sources import Citation

# Output lengths of QwQ-32B on AIME 2025, in Qwen tokens, counted on outputs published in
# tianyi-lab/MiP-Overthinking and AngelaZZZ-611/reasoning_models_probing.
QWQ_AIME = (
    3725, 3927, 4443, 4687, 4688, 5598, 6741, 7302, 8605, 9446, 10659, 11177, 12867, 13131, 13422,
    13643, 13732, 14128, 14936, 15720, 16215, 19555, 22820, 23920, 25960, 31786, 32301, 32302,
    32767, 32768,
)  # fmt: skip


class DatasetConfig(NamedTuple):
    """A variable in one of OpenCompass's files under `configs/datasets`."""

    file: str
    variable: str


# The prompt that DeepSeek and Qwen give for mathematics, for either name of the column.
MATH_PROMPT_ON_QUESTION = DatasetConfig("aime2024/aime2024_gen_17d799", "aime2024_datasets")
MATH_PROMPT_ON_PROBLEM = DatasetConfig("math/math_500_gen", "math_datasets")


@dataclass(frozen=True, eq=False)
class Benchmark:
    name: str
    title: str
    questions: int
    repeats: int
    tokens: int  # the rough mean length of a reasoning model's outputs
    config: DatasetConfig
    prompt: DatasetConfig | None = None  # the dataset whose `infer_cfg` replaces its own
    overrides: Mapping[str, Any] = field(default_factory=dict)  # keys of the dataset's config
    evaluator_class: str | None = None  # replaces its evaluator's class, and keeps the options
    # Scores by their source, and then by `Published.label`.
    published: Mapping[Citation, Mapping[str, float]] = field(default_factory=dict)
    # A dataset whose abbr contains one of these is assumed to have outputs of the same length.
    similar_names: tuple[str, ...] = ()
    lengths: tuple[int, ...] = ()  # equally likely output lengths, where they were measured
    datasets: int = 1
    runs_code: bool = False
    needs_judge: bool = False  # whether rules alone would reject many right answers


def final_answer(**options: str) -> dict[str, Any]:
    """Return the overrides that grade a dataset with `FinalAnswerEvaluator`, and no judge."""
    evaluator = {"type": "opencompass_fastvllm.FinalAnswerEvaluator", **options}
    return {"eval_cfg": {"evaluator": evaluator}}
