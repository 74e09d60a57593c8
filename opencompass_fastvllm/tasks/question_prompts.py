"""What the model is asked for each question of a user's file, and what is shown of that first."""

import json
import sys
from collections.abc import Iterator, Sequence
from string import ascii_uppercase as LETTERS
from typing import Any

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.tasks.questions import Question, QuestionSet
from opencompass_fastvllm.tasks.questions.chats import Message, around_images
from opencompass_fastvllm.text_files import encodable

OPEN_ENDING = "Work it out, and put your final answer in \\boxed{}."
CHOICE_ENDING = (
    'Work it out, and end with a line "ANSWER: X", where X is the letter of your choice.'
)
SEVERAL_CHOICES_ENDING = (
    'One or more choices are right. Work it out, and end with a line "ANSWER: X", where X is the '
    "letters of all the right choices."
)
# The dataset's column that holds the bare question and its choices, as JSON, for a user's template.
ASKED = "fastvllm_question"
CHARACTERS_SHOWN = 1200


def samples_of(questions: list[Question]) -> Iterator[dict[str, Any]]:
    """Yield each question's messages and gold. Arrow needs one shape in a whole column."""
    ending = _choice_ending(questions)
    chats = [_chat(question, ending) for question in questions]
    has_blocks = any(isinstance(message["content"], list) for chat in chats for message in chat)
    has_aliases = any(len(question.answers) > 1 for question in questions)
    for question, chat in zip(questions, chats, strict=True):
        for message in chat:
            content = message["content"]
            message["content"] = _as_blocks(content) if has_blocks else encodable(str(content))
        answers = list(map(encodable, question.answers))
        yield {
            "messages": chat,
            "answer": answers if has_aliases else answers[0],
            "choice_letters": question.letters,
            ASKED: json.dumps([question.text, question.choices]),
        }


def _chat(question: Question, choice_ending: str) -> list[Message]:
    if question.messages:  # which already hold the row's system message and images
        return [dict(message) for message in question.messages]
    images = [{"type": "image", "image": image} for image in question.images]
    text = _prompt(question, choice_ending)
    system = [{"role": "system", "content": question.system}] if question.system else []
    return [*system, {"role": "user", "content": around_images(text, images) if images else text}]


def _as_blocks(content: Any) -> list[dict[str, Any]]:
    blocks = []
    for part in content if isinstance(content, list) else [content]:
        part = part if isinstance(part, dict) else {"text": part}
        image = part.get("image") or part.get("image_url") or part.get("url")
        if image:
            location = image.get("url") if isinstance(image, dict) else image
            blocks.append({"type": "image", "text": None, "image": location})
        elif "text" in part:
            blocks.append({"type": "text", "text": encodable(str(part["text"])), "image": None})
        else:
            raise ConfigError(
                f"A message holds {part!r:.80}, which is no text or image. Remove it."
            )
    return blocks


def describe(name: str, found: QuestionSet, with_prompt: bool = True) -> Iterator[str]:
    """Yield the lines that account for every column, and show the first prompt with its gold."""
    for line in _description(found, with_prompt):
        yield printable(f"{name}: {line}")


def printable(line: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"  # which may lack some of the file's characters
    return line.encode(encoding, "backslashreplace").decode(encoding)


def shown(chat: list[Message]) -> str:
    """Return a chat as indented text. Only the question itself needs no role before it."""
    parts = []
    for message in chat:
        role = "" if message is chat[-1] and len(chat) < 3 else f"[{message['role']}] "
        for block in _as_blocks(message["content"]):
            parts.append(
                f"[image] {block['image']:.200}" if block["image"] else role + block["text"]
            )
    return "\n".join(map(_indented, parts))


def lettered(choices: Sequence[str]) -> str:
    return "\n".join(map("{}) {}".format, LETTERS, choices))


def _description(found: QuestionSet, with_prompt: bool) -> Iterator[str]:
    questions, first = found.questions, found.questions[0]
    choices = sum(bool(question.letters) for question in questions)
    yield f"questions: {len(questions):,}, of which {choices:,} with choices"
    roles = (f"{', '.join(map(repr, names))} as {role}" for role, names in found.used.items())
    yield f"columns used: {'; '.join(roles)}"
    yield f"columns left out: {', '.join(map(repr, found.left_out)) or 'none'}"
    yield from found.notes
    if with_prompt:
        yield f"first prompt:\n{shown(_chat(first, _choice_ending(questions)))}"
    yield f"{'its' if with_prompt else 'first'} gold:\n{_indented(' | '.join(first.answers))}"


def _choice_ending(questions: list[Question]) -> str:
    # One ending for the whole file, so that it does not give away which rows have several.
    has_several = any(question.choices and len(question.answers[0]) > 1 for question in questions)
    return SEVERAL_CHOICES_ENDING if has_several else CHOICE_ENDING


def _prompt(question: Question, choice_ending: str) -> str:
    if not question.choices:
        return f"{question.text}\n{OPEN_ENDING}"
    return f"{question.text}\n\n{lettered(question.choices)}\n\n{choice_ending}"


def _indented(text: str) -> str:
    if len(text) > CHARACTERS_SHOWN:
        half = CHARACTERS_SHOWN // 2
        text = f"{text[:half]} [… {len(text) - 2 * half:,} more characters …] {text[-half:]}"
    # A terminal would obey the control characters in a file.
    safe = (c if c.isprintable() or c in "\n\t\u3000\xa0" else ascii(c)[1:-1] for c in text)
    return "    " + "".join(safe).replace("\n", "\n    ")
