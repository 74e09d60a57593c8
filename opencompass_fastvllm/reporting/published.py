"""Our score beside the one that the model's authors published, and why they may differ."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from opencompass_fastvllm.results.intervals import Z
from opencompass_fastvllm.results.samples import DatasetResult
from opencompass_fastvllm.tasks import benchmarks
from opencompass_fastvllm.tasks.benchmarks import Benchmark
from opencompass_fastvllm.tasks.published import Published, published_for

NEUTRAL_SAMPLING = {"temperature": 0, "top_p": 1, "top_k": 0}
CHANGES_THE_MODEL = ("model_kwargs.quantization", "model_kwargs.kv_cache_dtype")
CHANGES_THE_OUTPUT = ("chat_template_kwargs.", "generation_kwargs.", "reasoning.", "stop_words")


class Gap(NamedTuple):
    dataset: str
    score: float
    published: float
    source: str
    margin: float  # the gap that sampling explains 19 times in 20
    differences: list[str]

    @property
    def is_explained(self) -> bool:
        return abs(self.score - self.published) <= self.margin

    def rounded(self) -> "Gap":
        return self._replace(score=round(self.score, 2), margin=round(self.margin, 2))


def gaps_of(results: Sequence[DatasetResult]) -> Iterator[Gap]:
    for result in (each.graded for each in results):
        origin, benchmark = result.origin, benchmarks.named(result.name.rstrip("*-_"))
        if not (benchmark and origin and len(origin.paths) == 1 and result.is_graded):
            continue
        if result.has_rewards:
            continue
        if not _could_be(benchmark, result, origin.dataset):
            continue
        prefix = "chat_template_kwargs."
        mode = {key.removeprefix(prefix): value for key, value in origin.model.items()}
        entry = published_for(origin.paths[0], mode)
        if entry and (theirs := entry.score(benchmark.name)) is not None:
            yield Gap(
                result.name,
                result.accuracy,
                theirs,
                entry.source.title,
                100 * Z * _deviation(result, theirs / 100, benchmark, entry),
                list(_differences(result, origin.model, benchmark, entry)),
            )


def _could_be(benchmark: Benchmark, result: DatasetResult, dataset: dict[str, Any]) -> bool:
    """Tell whether these are the benchmark's questions, and not a user's own `math500.csv`."""
    questions = len(result.questions)
    is_trial = dataset.get("reader_cfg.test_range") and dataset.get("type") != "QuestionFile"
    return questions == benchmark.questions or bool(is_trial and questions < benchmark.questions)


def _deviation(
    result: DatasetResult, theirs: float, benchmark: Benchmark, entry: Published
) -> float:
    """Estimate the standard deviation of the gap, from sampling and from questions left out."""
    questions, repeats = len(result.means), result.repeats
    most = theirs * (1 - theirs)
    within = most
    if repeats > 1:  # with one question added that goes either way, since all may happen to agree
        spread = sum(mean * (1 - mean) for mean in result.means.values()) * repeats / (repeats - 1)
        within = (spread + 0.25) / (questions + 1)
    their_draws = benchmark.questions * entry.source.repeats.get(benchmark.name, 1)
    left_out = max(0, 1 - questions / benchmark.questions)
    between = max(0, most - within) * left_out / questions
    return math.sqrt(within / (questions * repeats) + within / their_draws + between)


def _differences(
    result: DatasetResult, ours: dict[str, Any], benchmark: Benchmark, entry: Published
) -> Iterator[str]:
    for name, neutral in NEUTRAL_SAMPLING.items():
        used, theirs = ours.get(f"generation_kwargs.{name}", neutral), entry.sampling.get(name)
        if max(used, 0) != (neutral if theirs is None else theirs):
            yield f"{name} is {used}, and theirs {'is not set' if theirs is None else theirs}"
    limit, their_limit = ours.get("the output cap"), entry.source.output_limits.get(benchmark.name)
    if their_limit and limit != their_limit:
        yield f"the output limit is {limit}, and theirs {their_limit}"
    dataset = result.origin.dataset if result.origin else {}
    if dataset.get("infer_cfg.prompt_template.type") == "OwnPrompt" or ours.get("base"):
        yield "the prompt is your own"
    for key, value in ours.items():
        name = key.rpartition(".")[2]
        is_known = name in (*NEUTRAL_SAMPLING, *entry.mode, "seed") or value == "auto"
        if key.startswith((*CHANGES_THE_MODEL, *CHANGES_THE_OUTPUT)) and not is_known:
            yield f"{key} is {value!r:.60}"
    for reason, words in (("length", "ran out of tokens"), ("loop", "were cut as loops")):
        if count := sum(sample.finish_reason == reason for sample in result.samples):
            yield f"{count} of {len(result.samples)} outputs {words}"


def describe(gap: Gap) -> str:
    both = f"{gap.dataset}: {gap.score:.1f} here, and {gap.published:.1f} in {gap.source}."
    if gap.is_explained:
        known = f" Differences: {'; '.join(gap.differences)}." if gap.differences else ""
        return f"{both} Sampling explains a gap of up to {gap.margin:.1f}.{known}"
    causes = "; ".join(gap.differences) or "none that we know of, so look at the prompts and grades"
    return (
        f"{both} That is beyond the {gap.margin:.1f} that sampling explains. Differences: {causes}."
    )
