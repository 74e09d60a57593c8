"""The arguments and the result of `fastvllm eval` and `evaluate()`."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any

import msgspec

from opencompass_fastvllm.errors import ConfigError, reject_unknown
from opencompass_fastvllm.errors.wording import spell_argument
from opencompass_fastvllm.plugin.judge.prompts import JudgePrompt
from opencompass_fastvllm.replicas.server_api import base_url
from opencompass_fastvllm.reporting.published import Gap, gaps_of
from opencompass_fastvllm.reporting.table_formats import FORMATS
from opencompass_fastvllm.results.model_table import model_table
from opencompass_fastvllm.results.samples import DatasetResult, ScoredSample
from opencompass_fastvllm.results.scores import Score, scores_of
from opencompass_fastvllm.settings.scorers import split_scorer
from opencompass_fastvllm.settings.values import Positive, require
from opencompass_fastvllm.text_files import text_or_file
from opencompass_fastvllm.traces.thinking import OnLoop

WORK_DIR = "outputs/eval"
Text = Annotated[str, msgspec.Meta(min_length=1)]


@dataclass(frozen=True)
class EvalRequest:
    """The arguments of one evaluation. docs/eval.md describes each as a flag.

    Each field is filled from the flag, or the keyword of `evaluate()`, that has its name.
    """

    model: str
    tasks: Annotated[list[str], msgspec.Meta(min_length=1)]
    _: KW_ONLY
    more_models: list[str] = field(default_factory=list)
    repeats: Positive | None = None
    limit: Positive | None = None
    max_tokens: Positive | None = None
    budget: Annotated[int, msgspec.Meta(ge=0)] | None = None
    on_loop: OnLoop | None = None
    temperature: Annotated[float, msgspec.Meta(ge=0)] | None = None
    top_p: Annotated[float, msgspec.Meta(gt=0, le=1)] | None = None
    top_k: Annotated[int, msgspec.Meta(ge=-1)] | None = None
    lora: str | None = None
    server: list[str] = field(default_factory=list)
    trust_remote_code: bool = False
    engine: dict[str, Any] = field(default_factory=dict)  # and any other field of SamplingParams
    # The prompt
    system: Text | None = None
    prompt: Text | None = None
    examples: Text | None = None
    shots: Annotated[int, msgspec.Meta(ge=0)] | None = None
    stop: list[Text] = field(default_factory=list)
    base: bool = False
    template_kwargs: dict[str, Any] = field(default_factory=dict)
    # The data
    question_column: str | None = None
    answer_column: str | None = None
    choice_columns: list[str] = field(default_factory=list)
    context_column: list[str] = field(default_factory=list)
    image_column: list[str] = field(default_factory=list)
    group_by: list[str] = field(default_factory=list)
    # Grading
    judge: Text | None = None
    judge_server: Text | None = None
    judge_prompt: Text | None = None
    scorer: Text | None = None
    allow_code: bool = False
    # The run
    work_dir: str = WORK_DIR
    resume: str | None = None
    fail_under: float | None = None

    def __post_init__(self) -> None:
        for entry in fields(self):
            require(spell_argument(entry.name), getattr(self, entry.name), entry.type)
        for url in self.server:
            base_url(url)  # refuses credentials, before the URL is printed or saved
        for name in ("system", "prompt", "judge_prompt"):
            if (text := getattr(self, name)) and text.startswith("@"):
                object.__setattr__(self, name, text_or_file(text))
        if self.fail_under is not None and not math.isfinite(self.fail_under):
            raise ConfigError(f"{spell_argument('fail_under')} takes a score, such as 62.5.")
        if self.more_models and (self.lora or "served_model_name" in self.engine):
            name = spell_argument("lora" if self.lora else "served_model_name")
            raise ConfigError(
                f"{name} fits only one model. Evaluate each model by itself, and give the runs to "
                "`fastvllm report` for one table."
            )
        has_judge = self.judge or self.judge_server
        if self.judge_prompt and not has_judge:
            raise ConfigError("--judge-prompt needs a judge. Add --judge or --judge-server.")
        if self.scorer and has_judge:
            raise ConfigError("--scorer takes the place of the rules and of a judge. Drop one.")
        if self.scorer:
            split_scorer(self.scorer)

    @property
    def models(self) -> list[str]:
        return [self.model, *self.more_models]

    @property
    def answer_optional(self) -> bool:
        """Whether a question can be graded without a gold."""
        judges_alone = self.judge_prompt and not JudgePrompt(self.judge_prompt).shows_gold
        return bool(self.scorer or judges_alone)

    @property
    def has_examples(self) -> bool:
        return bool(self.examples if self.shots is None else self.shots)

    @property
    def changes_prompt(self) -> bool:
        return bool(self.system or self.prompt or self.has_examples)


@dataclass(frozen=True)
class Evaluation:
    """The results of one model or several. With several, each list has one after the other."""

    run_dir: Path
    scores: list[Score]
    published: list[Gap]
    results_by_model: Mapping[str, list[DatasetResult]] = field(repr=False)

    @classmethod
    def of(cls, run_dir: Path, by_model: Mapping[str, list[DatasetResult]]) -> "Evaluation":
        scores = [
            score._replace(model=model if len(by_model) > 1 else None)
            for model, results in by_model.items()
            for score in scores_of(results)
        ]
        gaps = [gap for results in by_model.values() for gap in gaps_of(results)]
        return cls(run_dir, scores, gaps, by_model)

    def rounded(self) -> "Evaluation":
        return replace(
            self,
            scores=[score.rounded() for score in self.scores],
            published=[gap.rounded() for gap in self.published],
        )

    @property
    def models(self) -> dict[str, "Evaluation"]:
        """Each model's own part, by its name."""
        return {
            model: Evaluation.of(self.run_dir, {model: results}).rounded()
            for model, results in self.results_by_model.items()
        }

    @property
    def results(self) -> list[DatasetResult]:
        return [result for results in self.results_by_model.values() for result in results]

    @property
    def samples(self) -> list[ScoredSample]:
        return [sample for result in self.results for sample in result.samples]

    def table(self, format: str = "text") -> str:
        """Return the table of models by benchmarks, as `fastvllm report --table` prints it."""
        reject_unknown([format], FORMATS, "table()")
        return FORMATS[format](model_table(self.results_by_model))
