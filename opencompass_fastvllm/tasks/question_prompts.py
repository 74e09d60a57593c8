"""What the model is asked for each question of a user's file, and what is shown of that first."""

import sys
from collections.abc import Iterator
from string import ascii_uppercase as LETTERS
from typing import Any

from opencompass_fastvllm.tasks.questions import Question, QuestionSet
from opencompass_fastvllm.text_files import encodable

OPEN_ENDING = "Work it out, and put your final answer in \\boxed{}."
CHOICE_ENDING = (
    'Work it out, and end with a line "ANSWER: X", where X is the letter of your choice.'
)
SEVERAL_CHOICES_ENDING = (
    'One or more choices are right. Work it out, and end with a line "ANSWER: X", where X is the '
    "letters of all the right choices."
)
CHARACTERS_SHOWN = 1200


def samples_of(questions: list[Question]) -> Iterator[dict[str, Any]]:
    """Yield each question's messages and gold. Arrow needs one shape in a whole column."""
    has_images = any(question.images for question in questions)
    has_aliases = any(len(question.answers) > 1 for question in questions)
    ending = _choice_ending(questions)
    for question in questions:
        texts = {"system": question.system, "user": _prompt(question, ending)}
        messages: list[dict[str, Any]] = [
            {"role": role, "content": encodable(text)} for role, text in texts.items() if text
        ]
        if has_images:
            for message in messages:
                message["content"] = [{"type": "text", "text": message["content"], "image": None}]
            images = ({"type": "image", "text": None, "image": image} for image in question.images)
            messages[-1]["content"][:0] = images
        answers = list(map(encodable, question.answers))
        yield {
            "messages": messages,
            "answer": answers if has_aliases else answers[0],
            "choice_letters": question.letters,
        }


def describe(name: str, found: QuestionSet) -> Iterator[str]:
    """Yield the lines that account for every column, and show the first prompt with its gold."""
    encoding = sys.stdout.encoding or "utf-8"  # which may lack some of the file's characters
    for line in _description(found):
        yield f"{name}: {line}".encode(encoding, "backslashreplace").decode(encoding)


def _description(found: QuestionSet) -> Iterator[str]:
    questions, first = found.questions, found.questions[0]
    choices = sum(bool(question.letters) for question in questions)
    yield f"questions: {len(questions):,}, of which {choices:,} with choices"
    roles = (f"{', '.join(map(repr, names))} as {role}" for role, names in found.used.items())
    yield f"columns used: {'; '.join(roles)}"
    yield f"columns left out: {', '.join(map(repr, found.left_out)) or 'none'}"
    yield from found.notes
    parts = [f"[system] {first.system}"] * bool(first.system)
    parts += [f"[image] {image:.200}" for image in first.images]
    parts.append(_prompt(first, _choice_ending(questions)))
    yield "first prompt:\n" + "\n".join(map(_indented, parts))
    yield "its gold:\n" + _indented(" | ".join(first.answers))


def _choice_ending(questions: list[Question]) -> str:
    # One ending for the whole file, so that it does not give away which rows have several.
    has_several = any(question.choices and len(question.answers[0]) > 1 for question in questions)
    return SEVERAL_CHOICES_ENDING if has_several else CHOICE_ENDING


def _prompt(question: Question, choice_ending: str) -> str:
    if not question.choices:
        return f"{question.text}\n{OPEN_ENDING}"
    choices = "\n".join(map("{}) {}".format, LETTERS, question.choices))
    return f"{question.text}\n\n{choices}\n\n{choice_ending}"


def _indented(text: str) -> str:
    if len(text) > CHARACTERS_SHOWN:
        half = CHARACTERS_SHOWN // 2
        text = f"{text[:half]} [… {len(text) - 2 * half:,} more characters …] {text[-half:]}"
    # A terminal would obey the control characters in a file.
    safe = (c if c.isprintable() or c in "\n\t\u3000\xa0" else ascii(c)[1:-1] for c in text)
    return "    " + "".join(safe).replace("\n", "\n    ")
