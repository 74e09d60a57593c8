"""Marks outputs against references, with no judge."""

import threading
from typing import Any, NamedTuple

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.scoring import answers

PATIENCE_SECONDS = 10


class Answer(NamedTuple):
    text: str  # only the answer, with no thinking; "" if there is none
    finished: bool = True  # False if the output was cut off


class Grade(NamedTuple):
    answer: str | None  # None if the output gave none
    reference: str
    correct: bool
    unboxed: bool = False  # read from a conclusion that had no box or label
    problem: str = ""  # why the row could not be graded; it is then wrong


def mark(answer: Answer, reference: object, choices: str | None, strict: bool = False) -> Grade:
    """`choices` are the letters of a multiple-choice dataset. `strict` is boxed-only."""
    if choices:
        return _choice(answer.text, str(reference), choices)
    return _maths(answer.text, str(reference))


def _choice(text: str, reference: str, choices: str) -> Grade:
    if (wanted := reference.strip().upper()) not in list(choices):
        raise ConfigError(f"The reference {reference!r:.60} is not one of choices={choices!r}.")
    letter = answers.chosen_letter(text, choices)
    return Grade(letter, wanted, letter == wanted)


def _maths(text: str, reference: str) -> Grade:
    # A reference may be a worked solution: MATH's ends in a box, and GSM8K's in "#### 18".
    wanted = answers.boxed_answer(reference) or reference.rpartition("####")[2].strip()
    if answer := answers.boxed_answer(text):
        parsed = _parse(rf"\boxed{{{answer}}}")
    else:
        answer = answers.stated_answer(text)
        parsed = _parse(answer) if answer else []
        if not parsed:
            return Grade(None, wanted, False)
    assert answer is not None
    same = answer.split() == wanted.split() or _library().verify(
        _parse(rf"\boxed{{{wanted}}}"), parsed, timeout_seconds=_patience()
    )
    return Grade(answer, wanted, bool(same))


def _parse(text: str) -> list[Any]:
    return list(_library().parse(text, parsing_timeout=_patience()))


def _patience() -> int | None:
    """Its time limit is a signal, which only the main thread can get."""
    return PATIENCE_SECONDS if threading.current_thread() is threading.main_thread() else None


def _library() -> Any:
    try:
        import math_verify
    except ImportError as error:
        raise ConfigError(
            f"Comparing maths needs math_verify ({error}). Run `pip install math-verify`."
        ) from error
    return math_verify
