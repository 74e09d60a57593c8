"""Finds what, beside the model, differs between the runs behind one benchmark's scores."""

from collections.abc import Mapping
from typing import Any

from opencompass_fastvllm.results.benchmark_scores import BenchmarkScore
from opencompass_fastvllm.results.results_file import EARLIER_GRADER, SCORING_VERSION
from opencompass_fastvllm.results.samples import DatasetResult
from opencompass_fastvllm.storage.origins import SHOWN_AS

QUESTIONS = "the questions"
RECORD = "the record of settings"
# The questions and the repeats stand for these, and a judge's abbr only names its files.
COVERED = ("n", "k", "path", "the data file", "reader_cfg.test_range")


def differences(scores: Mapping[int, BenchmarkScore]) -> dict[str, dict[int, Any]]:
    """Return each setting that differs, with its value in each row that recorded its settings."""
    if len(scores) < 2:
        return {}
    settings = {row: found for row, each in scores.items() if (found := _settings(each))}
    by_name: dict[str, dict[int, Any]] = {
        QUESTIONS: _question_sets(scores),
        "the number of repeats": {row: each.score.planned_repeats for row, each in scores.items()},
        "the metric": {row: each.score.metric for row, each in scores.items()},
        "the version of the grading rules": _scoring_versions(scores),
        RECORD: {row: "kept" if row in settings else "missing" for row in scores},
    }
    for name in sorted({name for found in settings.values() for name in found}):
        by_name[SHOWN_AS.get(name, name)] = {
            row: _shown(own.get(name)) for row, own in settings.items()
        }
    return {
        name: values
        for name, values in by_name.items()
        if any(value != next(iter(values.values())) for value in values.values())
    }


def _shown(value: Any) -> Any:
    """Quote the user's own text, such as a prompt, which would else run into the note."""
    return repr(value) if isinstance(value, str) else value


def _question_sets(scores: Mapping[int, BenchmarkScore]) -> dict[int, str]:
    """Describe each row's questions, so that the same words mean the same prompts and golds."""
    seen: dict[int, list[frozenset[str]]] = {}
    described = {}
    for row, each in scores.items():
        count = each.score.questions
        of_this_size, variant = seen.setdefault(count, []), 0
        # A journal has no golds, so only the number of its questions can be compared.
        if all(part.samples and not part.unfinished for part in each.parts):
            if (questions := each.questions) not in of_this_size:
                of_this_size.append(questions)
            variant = of_this_size.index(questions)
        other = f" with other prompts or golds (set {variant + 1})" if variant else ""
        described[row] = f"{count}{other}"
    return described


def _scoring_versions(scores: Mapping[int, BenchmarkScore]) -> dict[int, int]:
    versions = {row: grading_version(score.parts[0]) for row, score in scores.items()}
    return {row: version for row, version in versions.items() if version is not None}


def grading_version(result: DatasetResult) -> int | None:
    """Return the version of the rules that graded a result. The last change was to our own only."""
    version = next((score.scoring_version for score in result.evaluator_scores), None)
    has_our_rules = result.origin and "FinalAnswerEvaluator" in result.origin.scoring.values()
    return SCORING_VERSION if version == EARLIER_GRADER and not has_our_rules else version


def _settings(score: BenchmarkScore) -> dict[str, Any]:
    """Return the recorded settings. One that varies by subject has a list of values."""
    origins = [part.origin for part in score.parts if part.origin and part.origin.files]
    if len(origins) < len(score.parts):
        return {}
    parts = [origin.model | origin.dataset | origin.scoring for origin in origins]
    found = {}
    for name in {name for part in parts for name in part}:
        if name not in COVERED and not name.endswith(".abbr"):
            values = [part.get(name) for part in parts]
            found[name] = values[0] if values.count(values[0]) == len(values) else values
    return found
