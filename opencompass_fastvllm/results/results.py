"""Reads a results file of OpenCompass's, whose details differ from one evaluator to the next."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from statistics import fmean
from typing import Any

from opencompass_fastvllm.results.scores import Marks

AVERAGED = re.compile(r"(.+) \((\d+) runs average\)")
PERCENTAGE = re.compile(r"acc(uracy)?|exact_match|em|.*pass@1", re.IGNORECASE)
HEADLINE = re.compile(rf"{PERCENTAGE.pattern}|score", re.IGNORECASE)  # BLEU is a "score" too
NO_ANSWER = (None, "", "[]", "None", "NULL")
VERDICT_KEYS = ("correct", "is_correct", "cascade_correct")

# Our task adds this key to a results file. Version 1 read the thinking too, and left none.
STAMP = "fastvllm"
SCORING_VERSION = 2

Details = list[dict[str, list[Any]]]  # for each question, a value from each repeat


def with_results(marks: Marks, results: Mapping[str, Any], samples: int, repeats: int) -> Marks:
    """`samples` counts the rows of all the `repeats` that were scored."""
    numbers = {key: it for key, it in results.items() if type(it) in (int, float)}
    if not numbers or "error" in results:
        return marks
    headlines = (it for it in numbers if HEADLINE.fullmatch(_metric(it)[0]))
    key = next(headlines, next(iter(numbers)))
    (metric, averaged), value = _metric(key), numbers[key]
    size, details = samples // max(repeats, averaged), _by_question(results.get("details"))
    # For an evaluator that gives no details, OpenCompass reports only the last repeat.
    only_last = averaged < repeats
    verdicts = (it for it in _verdicts(details) if not only_last or len(it) == samples)
    # Verdicts are trusted only if they add up to the score.
    scored = slice(-size * only_last, None)
    adding_up = (it for it in verdicts if abs(100 * fmean(map(fmean, it[scored])) - value) < 0.01)
    trusted = next(adding_up, [])
    means = list(map(fmean, trusted)) or None
    if means and only_last:
        means = [fmean(means[question::size]) for question in range(size)]
        value, averaged = 100 * fmean(means), repeats
    answers = _in_rows([question.get("pred", []) for question in details])
    return replace(
        marks,
        metric=metric,
        value=value,
        questions=len(means) if means else size,
        repeats=averaged,
        planned_repeats=max(averaged, marks.planned_repeats),
        means=means,
        verdicts=_in_rows(trusted) or None,
        answers=[None if answer in NO_ANSWER else answer for answer in answers] or None,
        is_percentage=bool(PERCENTAGE.fullmatch(metric)) and 0 <= value <= 100,
        unextracted=sum(it in NO_ANSWER for it in answers) if answers else None,
        unboxed=sum(flag for question in details for flag in question.get("unboxed", ())),
        judges_cut=results.get(STAMP, {}).get("judges_cut", 0),
    )


def scoring_version(results: Mapping[str, Any]) -> int:
    return int(results.get(STAMP, {}).get("scoring_version", 1))


def _in_rows(questions: list[list[Any]]) -> list[Any]:
    """Predictions hold one whole repeat after another."""
    return [value for repeat in zip(*questions, strict=False) for value in repeat]


def _metric(key: str) -> tuple[str, int]:
    found = AVERAGED.fullmatch(key)
    return (found[1], int(found[2])) if found else (key, 1)


def _by_question(details: Any) -> Details:
    if isinstance(details, list):
        return [it for it in details if isinstance(it, dict) and "example_abbr" in it]
    if not isinstance(details, dict):
        return []
    # The task wrote these itself, for an evaluator that gave none.
    rows = [it for it in details.values() if isinstance(it, dict) and "predictions" in it]
    return [
        {
            "pred": [it["predictions"]],
            "correct": [it.get("correct", it["predictions"] == it.get("references"))],
        }
        for it in rows
    ]


def _verdicts(questions: Details) -> Iterator[list[list[bool]]]:
    for key in VERDICT_KEYS:
        if questions and all(question.get(key) for question in questions):
            yield [list(map(bool, question[key])) for question in questions]
    if questions and all(question.get("prediction") for question in questions):  # a judge's grades
        yield [[str(it).strip() == "A" for it in row["prediction"]] for row in questions]
