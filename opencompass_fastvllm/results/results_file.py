"""Reads a results file of OpenCompass's, whose details differ from one evaluator to the next."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from statistics import fmean
from typing import Any, NamedTuple

from opencompass_fastvllm.results.samples import EvaluatorScore

AVERAGED = re.compile(r"(.+) \((\d+) runs average\)")
PERCENTAGE = re.compile(r"acc(uracy)?|exact_match|em|.*pass@1", re.IGNORECASE)
HEADLINE = re.compile(rf"{PERCENTAGE.pattern}|score", re.IGNORECASE)  # BLEU is a "score" too
NO_ANSWER = (None, "", "[]", "None", "NULL")
GRADE_KEYS = ("correct", "is_correct", "cascade_correct")
# The keys that our judge and scorer add to the details. The first is also a metric.
REWARD, VERDICT, GRADING_ERROR = "reward", "verdict", "grading_error"

# Our task adds this key to a results file. Version 1 read the thinking too, and left none.
STAMP = "fastvllm"
SCORING_VERSION = 3
EARLIER_GRADER = 2  # differs from version 3 only in FinalAnswerEvaluator's rules
WHOLE_OUTPUTS = 1
ANSWERS_AS_SAVED = 0  # never stored

Details = list[dict[str, list[Any]]]  # for each question, a value from each repeat


class Grades(NamedTuple):
    """A dataset's score. The lists follow its samples, and are empty if they are not known."""

    score: EvaluatorScore
    correct: Sequence[bool | None] = ()
    extracted: Sequence[object] = ()
    rewards: Sequence[float] = ()
    verdicts: Sequence[str | None] = ()
    errors: Sequence[str | None] = ()


def read_grades(results: Mapping[str, Any], rows: int, repeats: int) -> Grades | None:
    """Find the main score in the results of so many prediction rows, in so many repeats."""
    numbers = {key: value for key, value in results.items() if type(value) in (int, float)}
    if not numbers or "error" in results:
        return None
    headlines = (key for key in numbers if HEADLINE.fullmatch(_metric(key)[0]))
    key = next(headlines, next(iter(numbers)))
    (metric, scored_repeats), value = _metric(key), numbers[key]
    details = _by_question(results.get("details"))
    questions = rows // repeats or len(details)
    # For an evaluator that gives no details, OpenCompass reports only the last repeat.
    only_last = scored_repeats < repeats
    correct: list[Any] = []
    for candidate in _grades(details):
        scored = candidate[-questions:] if only_last else candidate
        adds_up = abs(100 * fmean(scored) - value) < 0.01
        if adds_up and (len(candidate) == rows or not only_last):
            correct = candidate
            break
    if correct and only_last:
        value, scored_repeats = 100 * fmean(correct), repeats
    answers = _column(details, "pred")
    rewards = _column(details, REWARD) if metric == REWARD else []
    # Other evaluators have a key `verdict` of their own.
    errors = _column(details, GRADING_ERROR)
    verdicts = _column(details, VERDICT) if errors else []
    if rewards and set(rewards) <= {0, 1}:
        correct = list(map(bool, rewards))
    if any(errors):
        correct = [None if error else right for right, error in zip(correct, errors, strict=False)]
    score = EvaluatorScore(
        metric,
        value,
        len(details) if correct and not only_last else questions,
        scored_repeats,
        is_percentage=bool(PERCENTAGE.fullmatch(metric)) and 0 <= value <= 100,
        unextracted=sum(answer in NO_ANSWER for answer in answers) if answers else None,
        unboxed=sum(flag for question in details for flag in question.get("unboxed", ())),
        judges_cut=results.get(STAMP, {}).get("judges_cut", 0),
        scoring_version=results.get(STAMP, {}).get("scoring_version"),
        ungraded=sum(map(bool, errors)),
    )
    extracted = [None if answer in NO_ANSWER else answer for answer in answers]
    return Grades(score, correct, extracted, rewards, verdicts, errors)


def count_ungraded(results: Mapping[str, Any]) -> int:
    """Count the rows that have no verdict, or on which the scorer failed."""
    return sum(map(bool, _column(_by_question(results.get("details")), GRADING_ERROR)))


def scoring_version(results: Mapping[str, Any], thinking_apart: bool = False) -> int:
    """Return the version that made the results. OpenCompass's own task reads the rows as saved."""
    unstamped = ANSWERS_AS_SAVED if thinking_apart else WHOLE_OUTPUTS
    return int(results.get(STAMP, {}).get("scoring_version", unstamped))


def _column(details: Details, key: str) -> list[Any]:
    if not any(key in question for question in details):
        return []
    return _in_row_order([question.get(key, []) for question in details])


def _in_row_order(questions: list[list[Any]]) -> list[Any]:
    """Reorder values as the predictions are: one whole repeat after another."""
    repeats = zip_longest(*questions, fillvalue=...)
    return [value for repeat in repeats for value in repeat if value is not ...]


def _metric(key: str) -> tuple[str, int]:
    found = AVERAGED.fullmatch(key)
    return (found[1], int(found[2])) if found else (key, 1)


def _by_question(details: Any) -> Details:
    if isinstance(details, list):
        return [entry for entry in details if isinstance(entry, dict) and "example_abbr" in entry]
    if not isinstance(details, dict):
        return []
    # The scoring task wrote these itself, for an evaluator that gave none.
    rows = [row for row in details.values() if isinstance(row, dict) and "predictions" in row]
    return [
        {
            "pred": [row["predictions"]],
            "correct": [row.get("correct", row["predictions"] == row.get("references"))],
        }
        for row in rows
    ]


def _grades(questions: Details) -> Iterator[list[bool]]:
    """Yield each reading of the details as right or wrong. Only one that adds up is trusted."""
    for key in GRADE_KEYS:
        if questions and all(question.get(key) for question in questions):
            yield list(map(bool, _in_row_order([question[key] for question in questions])))
    if questions and all(question.get("prediction") for question in questions):  # from a judge
        verdicts = _in_row_order([question["prediction"] for question in questions])
        yield [str(verdict).strip() == "A" for verdict in verdicts]
