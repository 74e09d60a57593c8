"""The score of each question's most common answer, where equivalent answers vote together."""

import ast
import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from statistics import fmean

import msgspec

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.grading.grader import Answer, grade_answer
from opencompass_fastvllm.grading.options import listed_options
from opencompass_fastvllm.results.samples import ScoredSample
from opencompass_fastvllm.storage.origins import Origin

PATIENCE_SECONDS = 30.0  # for one dataset; the grader bounds each comparison by itself
ANSWERS_CHECKED = 20
LONGEST_PLAIN_ANSWER = 200
CHOICE = re.compile("[A-Z]+")
# MATHVerifyEvaluator records a list that ends in the answer as it was written: [1/2, '0.5'].
PARSED = re.compile(r"""\[(?:.*, )?('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")\]""", re.DOTALL)

Same = Callable[[str, str], bool]


class NoVote(Exception):
    """Says why a dataset gets no majority score."""


def majority_share(questions: Sequence[Sequence[ScoredSample]], origin: Origin | None) -> float:
    same = _comparer(time.monotonic() + PATIENCE_SECONDS)
    evaluator = str(origin.scoring.get("eval_cfg.evaluator.type")) if origin else ""
    if evaluator.endswith("MATHVerifyEvaluator"):
        questions = [list(map(_as_written, samples)) for samples in questions]
    if not (evaluator.endswith("FinalAnswerEvaluator") or _extracts_answers(questions, same)):
        raise NoVote("its results hold no short answers to vote on")
    return fmean(_credit(samples, same) for samples in questions)


def _as_written(sample: ScoredSample) -> ScoredSample:
    if found := PARSED.fullmatch(sample.extracted or ""):
        with suppress(SyntaxError, ValueError):
            return replace(sample, extracted=ast.literal_eval(found[1]))
    return sample


def _credit(samples: Sequence[ScoredSample], same: Same) -> float:
    """Score one question's vote. A tie gets the chance that a draw between the leaders is right."""
    right = sum(bool(sample.correct) for sample in samples)
    wrong = Counter(
        sample.extracted
        for sample in samples
        if sample.extracted is not None and not sample.correct
    )
    if not right or right < max(wrong.values(), default=0):
        return 0
    if right > wrong.total():
        return 1
    votes: Counter[str] = Counter()
    for answer, count in wrong.most_common():
        votes[next((other for other in votes if same(answer, other)), answer)] += count
    if right < max(votes.values()):
        return 0
    return 1 / (1 + sum(count == right for count in votes.values()))


def _extracts_answers(questions: Sequence[Sequence[ScoredSample]], same: Same) -> bool:
    """Tell whether right answers equal their gold, as right programs and essays do not."""
    right = list(
        dict.fromkeys(
            (sample.extracted, sample.gold, sample.prompt)
            for own in questions
            for sample in own
            if sample.correct
        )
    )
    checked = right[:: len(right) // ANSWERS_CHECKED + 1]
    equal = sum(
        len(answer) <= LONGEST_PLAIN_ANSWER
        and (
            answer in listed_options(prompt)
            or any(same(answer, accepted) for accepted in _accepted(gold))
        )
        for answer, gold, prompt in checked
        if answer and gold
    )
    return bool(checked) and equal >= 0.8 * len(checked)  # two graders differ now and then


def _accepted(gold: str) -> list[str]:
    """Return the gold, and its items if it shows a list of accepted answers."""
    with suppress(msgspec.MsgspecError):
        return [gold, *map(str, msgspec.json.decode(gold, type=list[str | int | float]))]
    return [gold]


def _comparer(deadline: float) -> Same:
    @cache
    def same(answer: str, other: str) -> bool:
        if answer == other or (CHOICE.fullmatch(answer) and CHOICE.fullmatch(other)):
            return answer == other
        # Counting the rest as different would split the wrong votes, and raise the score.
        if time.monotonic() > deadline:
            raise NoVote(f"comparing its answers took over {PATIENCE_SECONDS:g} s")
        try:
            return grade_answer(Answer(rf"\boxed{{{answer}}}"), other, None, strict=True).correct
        except ConfigError as error:
            raise NoVote(str(error).rstrip(".")) from error

    return same
