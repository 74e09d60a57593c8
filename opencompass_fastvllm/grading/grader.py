"""Grades an answer against its reference by rules, without a judge model."""

import re
from functools import partial
from typing import NamedTuple

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.grading.answers import Found
from opencompass_fastvllm.grading.boxes import boxed_answer, final_answer_of, find_boxes
from opencompass_fastvllm.grading.choices import chosen_letters
from opencompass_fastvllm.grading.conclusions import prose_answer
from opencompass_fastvllm.grading.counted import contradicts
from opencompass_fastvllm.grading.errors import Ungradable
from opencompass_fastvllm.grading.options import (
    is_an_order,
    labelled_option,
    letters_up_to,
    listed_options,
    looks_like_choices,
    named_letters,
)
from opencompass_fastvllm.grading.worker import WORKER, require_library

LONGEST_ANSWER = 2000
INTEGER = re.compile(r"-?[1-9][0-9]*")
BETWEEN_REFERENCES = " | "
BETWEEN_STEPS = re.compile(
    r"(?<=(?<![A-Za-z])[A-Z])(?:[-,，、;>→ ]|\\to|\\rightarrow|and){1,6}(?=[A-Z](?![A-Za-z]))"
)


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
    answer: Answer, reference: object, choices: str | None, strict: bool = False, question: str = ""
) -> Grade:
    """Extract the answer and compare it with the reference, or with each of a list of references.

    `choices` are the letters of a multiple-choice question. With `strict`, an answer is never read
    from unlabelled prose. `question` is the prompt, which may list options.
    """
    references = list(map(str, reference if isinstance(reference, list | tuple) else [reference]))
    if not references:
        raise ConfigError("A row's list of references is empty. Give it one, or remove the row.")
    options = listed_options(question)
    grades = [_grade(answer, each, choices, strict, options) for each in references]
    best = max(grades, key=lambda grade: (grade.correct, grade.answer is not None))
    return best._replace(reference=BETWEEN_REFERENCES.join(grade.reference for grade in grades))


def _grade(
    answer: Answer, wanted: str, choices: str | None, strict: bool, options: dict[str, str]
) -> Grade:
    found = None
    try:
        letters = named_letters(wanted) or ""
        if not choices and wanted.isupper() and letters and options.keys() >= set(letters):
            choices = "".join(options)
        if is_an_order(letters, choices or "".join(options)):
            joined = answer._replace(text=BETWEEN_STEPS.sub("", answer.text))
            found = chosen_letters(joined.text, letters, strict, answer.finished, several=True)
            found = found or _maths_answer(joined, strict)
            correct = bool(found and re.sub(r"\\[a-z]+|\W", "", found.text).upper() == letters)
        elif choices and letters and set(letters) <= set(choices):
            wanted = "".join(sorted(letters))
            found = chosen_letters(answer.text, choices, strict, answer.finished, len(wanted) > 1)
            found = found and found._replace(text="".join(sorted(found.text)))
            correct = bool(found and found.text == wanted)
        else:
            require_library()
            wanted = final_answer_of(wanted)
            offered = choices or "".join(options)
            letter, value = labelled_option(wanted, offered) or ("", wanted)
            if choices and not letter:
                _require_an_option(wanted, choices, options)
            if not offered and wanted.isupper() and looks_like_choices(letters):
                letter = letters
            if found := _letter(answer, strict, offered, letter):
                correct = found.text == letter or _is_option(options.get(found.text), value, letter)
            # What looks like a list of options may be the parts of one question.
            if not found or not (letter or any(_same(text, value) for text in options.values())):
                found = _maths_answer(answer, strict)
                correct = bool(found and _is_right(found, wanted, letter, value))
            if not (correct or strict) and _is_just(answer, value):
                found, correct = Found(answer.text.strip(), unboxed=True), True
    except Ungradable as error:
        return Grade(found.text if found else None, wanted, False, problem=str(error))
    return (
        Grade(found.text, wanted, correct, found.unboxed) if found else Grade(None, wanted, False)
    )


def _is_right(found: Found, reference: str, letter: str, value: str) -> bool:
    """Compare an answer with a reference, which may be an option's `letter` and its `value`."""
    if letter and (chosen := labelled_option(found.text, "")) and chosen[0] != letter:
        return False
    same = _same(found.text, value) or (value != reference and _same(found.text, reference))
    return same and not contradicts(*found.around, value)


def _is_just(answer: Answer, reference: str) -> bool:
    """Return whether the whole output is the reference's words, as few-shot examples invite."""
    said, wanted = (" ".join(text.split()).rstrip(".。") for text in (answer.text, reference))
    # Letter case matters in a formula, as in Co and CO.
    is_prose = re.search(r"[A-Za-z][a-z]{2}", wanted) and "\\" not in wanted
    is_same = said == wanted or (is_prose and said.lower() == wanted.lower())
    return bool(answer.finished and wanted and is_same)


def _require_an_option(reference: str, choices: str, options: dict[str, str]) -> None:
    # A small number may be an option's text, or its place counted from 0 or from 1.
    is_place = reference in map(str, range(len(choices) + 1))
    if is_place or not any(_same(text, reference) for text in options.values()):
        raise ConfigError(f"The reference {reference!r:.60} is not one of choices={choices!r}.")


def _is_option(option: str | None, value: str, letter: str) -> bool:
    return bool(option and not letter and _same(option, value))


def _letter(answer: Answer, strict: bool, offered: str, wanted: str) -> Found | None:
    """Return the letters that were chosen, in a question that a value would answer too."""
    if not (offered or wanted):
        return None
    letters, several = offered or letters_up_to(wanted), len(wanted) > 1
    if boxes := find_boxes(answer.text):
        # With no list of options, "B - A" in a box is a formula. Comparing values reads "(B) 12".
        text = answer.text[boxes[-1].start :] if offered else answer.text[boxes[-1].end :]
        if named_letters(boxed := boxed_answer(answer.text) or ""):
            text = rf"\boxed{{{boxed}}}{answer.text[boxes[-1].end :]}"
        return chosen_letters(text, letters, True, answer.finished, several)
    found = chosen_letters(answer.text, letters, strict, answer.finished, several)
    if found and found.unboxed and (stated := _maths_answer(answer, strict)):
        return found if stated.unboxed or several else None
    return found


def _maths_answer(answer: Answer, strict: bool) -> Found | None:
    if boxed := boxed_answer(answer.text):
        box = find_boxes(answer.text)[-1]
        # In "\boxed{7} MeV", the unit is outside the box.
        is_bare = re.search(r"[\d}]$", boxed) and not re.search(r"\\(?:text|mathrm)", boxed)
        before = answer.text[: box.start].rpartition("\n")[2][-200:]
        return Found(boxed, around=(before, answer.text[box.end :] if is_bare else ""))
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
