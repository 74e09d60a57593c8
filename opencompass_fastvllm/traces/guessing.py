"""Infers where the answer starts in saved outputs that did not record it."""

from collections.abc import Sequence
from typing import NamedTuple

from opencompass_fastvllm.errors import some_of
from opencompass_fastvllm.traces import formats
from opencompass_fastvllm.traces.formats import Format

# If at most this share of outputs has an end marker with no start marker, those are strays.
STRAY_SHARE = 0.1


class Unmarked(NamedTuple):
    """A saved output with no record of where its answer starts."""

    row: str
    text: str
    cut: bool


class Guess(NamedTuple):
    format: Format
    opened_by_prompt: bool
    doubt: str = ""  # a warning for the user, if the outputs are ambiguous
    certain: bool = False  # the format is known from the model's template

    def answer_start(self, text: str) -> int | None:
        closes = self.format.closes(text) and not (self.format.plain_words or self.certain)
        return self.format.find_answer(text, self.opened_by_prompt or closes)


def guess_format(texts: Sequence[str]) -> Format:
    """Return the format whose markers appear in the most texts."""

    def matches(fmt: Format) -> tuple[int, bool]:
        if fmt.plain_words:
            count = sum(fmt.opens(text) and fmt.closes(text) for text in texts)
        else:
            count = sum(fmt.opens(text) or fmt.closes(text) for text in texts)
        return count, fmt is formats.THINK

    return max((*formats.FORMATS, *formats.STRIPPED, *formats.suffixed_in(texts)[:1]), key=matches)


def guess(
    outputs: Sequence[Unmarked], opened_by_prompt: bool | None = None, given: Format | None = None
) -> Guess:
    """Infer the thinking format, and whether the chat template opened the thinking.

    If the template opened it, the outputs have an end marker but no start marker.
    """
    found = given or guess_format([output.text for output in outputs])
    if stripped := [
        output.row for output in outputs if output.text.startswith(formats.GEMMA_STRIPPED)
    ]:
        doubt = (
            f"rows {some_of(stripped)} look like Gemma's thinking without its markers, which "
            "cannot be told from the answer. Generate them again with VLLMFastChat."
        )
        return Guess(found, False, doubt)
    if opened_by_prompt is not None or found.plain_words:
        return Guess(found, bool(opened_by_prompt), certain=given is not None)

    unopened = [output for output in outputs if not found.opens(output.text)]
    with_end = [output.row for output in unopened if found.closes(output.text)]
    without_end = [
        output.row for output in unopened if not (output.cut or found.closes(output.text))
    ]
    if not (with_end or without_end):
        if len(unopened) < len(outputs) or not outputs:
            return Guess(found, False)
        return Guess(found, True, "every output is cut, so all count as unfinished thinking.")
    share = len(with_end) / (len(with_end) + len(without_end))
    if not with_end or share >= 0.5:
        return Guess(found, bool(with_end))
    opened = share > STRAY_SHARE
    doubt = (
        f"only rows {some_of(with_end)} close their thinking without opening it. The other rows "
        f"count as {'unfinished thinking' if opened else 'answers'}."
    )
    return Guess(found, opened, doubt)
