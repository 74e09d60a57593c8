"""Grades an answer against its reference by rules, without a judge model."""

import re
from functools import partial
from typing import NamedTuple

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.grading.answers import Found
from opencompass_fastvllm.grading.boxes import boxed_answer
from opencompass_fastvllm.grading.choices import chosen_letter
from opencompass_fastvllm.grading.conclusions import prose_answer
from opencompass_fastvllm.grading.errors import Ungradable
from opencompass_fastvllm.grading.worker import WORKER, require_library

LONGEST_ANSWER = 2000
INTEGER = re.compile(r"-?[1-9][0-9]*")


class Answer(NamedTuple):
    text: str  # only the answer, with no thinking; "" if there is none
    finished: bool = True  # False if the output was cut off


class Grade(NamedTuple):
    answer: str | None  # None if the output gave none
    reference: str
    correct: bool
    unboxed: bool = False  # read from a conclusion that had no box or label
    problem: str = ""  # why the row could not be graded; it is then wrong


def grade_answer(
    answer: Answer, reference: object, choices: str | None, strict: bool = False
) -> Grade:
    """Extract the answer and compare it with the reference.

    `choices` are the letters of a multiple-choice dataset. With `strict`, an answer is never read
    from unlabelled prose.
    """
    wanted = str(reference)
    found = None
    try:
        if choices:
            wanted = _wanted_letter(wanted, choices)
            found = chosen_letter(answer.text, choices, strict, answer.finished)
        else:
            require_library()
            # A reference may be a worked solution: MATH's ends in a box, and GSM8K's in "#### 18".
            wanted = boxed_answer(wanted) or wanted.rpartition("####")[2].strip()
            found = _maths_answer(answer, strict)
        if found is None:
            return Grade(None, wanted, False)
        correct = found.text == wanted if choices else _same(found.text, wanted)
    except Ungradable as error:
        return Grade(found.text if found else None, wanted, False, problem=str(error))
    return Grade(found.text, wanted, correct, found.unboxed)


def _wanted_letter(reference: str, choices: str) -> str:
    if (wanted := reference.strip().upper()) not in list(choices):
        raise ConfigError(f"The reference {reference!r:.60} is not one of choices={choices!r}.")
    return wanted


def _maths_answer(answer: Answer, strict: bool) -> Found | None:
    if boxed := boxed_answer(answer.text):
        return Found(boxed)
    # An output that ends inside its box has not given its answer.
    if strict or re.search(r"\\boxed\{[^}]*$", answer.text[-200:]):
        return None
    return prose_answer(answer.text, answer.finished, partial(WORKER.call, "last_expression"))


def _same(answer: str, reference: str) -> bool:
    if answer.split() == reference.split():
        return True
    if INTEGER.fullmatch(answer) and INTEGER.fullmatch(reference):
        return False
    if len(answer) > LONGEST_ANSWER:
        raise Ungradable(f"its answer is longer than {LONGEST_ANSWER} characters")
    return bool(WORKER.call("equivalent", answer, reference))
