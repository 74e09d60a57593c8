"""From saved outputs to the answers in them: by their record, or else by a guess."""

import logging
from collections.abc import Sequence
from pathlib import Path

from msgspec import UNSET

from opencompass_fastvllm.grading.grader import Answer
from opencompass_fastvllm.storage.origins import read_origin
from opencompass_fastvllm.storage.rows import Output
from opencompass_fastvllm.traces.formats import Format, with_markers
from opencompass_fastvllm.traces.guessing import Unmarked, guess, guess_format

log = logging.getLogger(__name__)


def answers_in(
    outputs: Sequence[Output],
    source: str,
    opened_by_prompt: bool | None = None,
    known: Format | None = None,
) -> list[Answer | None]:
    """Find each output's answer, or None where its thinking never ends.

    The last two arguments help to guess, for outputs that do not record where their answer starts.
    """
    unmarked = [
        Unmarked(out.row, out.text, out.cut) for out in outputs if out.answer_start is UNSET
    ]
    guessed = guess(unmarked, opened_by_prompt, known)
    if guessed.doubt:
        log.warning("%s has no record of where its answers start, and %s", source, guessed.doubt)
    answers: list[Answer | None] = []
    for output in outputs:
        start = output.answer_start
        start = guessed.answer_start(output.text) if start is UNSET else start
        answers.append(None if start is None else Answer(output.text[start:], not output.cut))
    return answers


def answers_of_file(
    outputs: Sequence[Output], file: Path, opened_by_prompt: bool | None = None
) -> list[Answer | None]:
    """Find the answers, with the thinking markers that the file's origin may record."""
    origin = read_origin(file)
    if not (origin and (markers := origin.thinking)):
        return answers_in(outputs, str(file), opened_by_prompt)
    known = with_markers(markers.start, markers.end)
    return answers_in(outputs, str(file), opened_by_prompt or markers.opened_by_prompt, known)


def past_unseen_thinking(output: Output, answer: Answer | None) -> Answer | None:
    """Skip thinking that the user says the prompt opens, though generation saw no sign of it."""
    if output.answer_start != 0:
        return answer
    fmt = guess_format([output.text])
    if not (output.cut or fmt.closes(output.text)):
        return answer
    start = fmt.find_answer(output.text, opened_by_prompt=True)
    return None if start is None else Answer(output.text[start:], not output.cut)
