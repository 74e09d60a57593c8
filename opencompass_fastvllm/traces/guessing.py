"""Where the answers start in saved outputs that have no record of it."""

from collections.abc import Sequence
from typing import NamedTuple

from opencompass_fastvllm.errors import some_of
from opencompass_fastvllm.traces import formats
from opencompass_fastvllm.traces.formats import Format

# Up to this share of outputs, an end marker that nothing opened is taken for a slip.
STRAY_SHARE = 0.1


class Unmarked(NamedTuple):
    row: str
    text: str
    cut: bool


class Guess(NamedTuple):
    format: Format
    opened_by_prompt: bool
    doubt: str = ""  # for the user, where the outputs could be read either way
    certain: bool = False  # the model's own template has said so

    def answer_start(self, text: str) -> int | None:
        closes = self.format.end in text and not (self.format.plain_words or self.certain)
        return self.format.find_answer(text, self.opened_by_prompt or closes)


def guess_format(texts: Sequence[str]) -> Format:
    def showing(known: Format) -> tuple[int, bool]:
        if known.plain_words:
            count = sum(known.opens(text) and known.end in text for text in texts)
        else:
            count = sum(known.opens(text) or known.end in text for text in texts)
        return count, known is formats.THINK

    return max((*formats.FORMATS, formats.HARMONY_REMAINS), key=showing)


def guess(
    outputs: Sequence[Unmarked], opened_by_prompt: bool | None = None, given: Format | None = None
) -> Guess:
    """Outputs of a template that opens the thinking close what they never opened."""
    found = given or guess_format([output.text for output in outputs])
    if remains := [out.row for out in outputs if out.text.startswith(formats.GEMMA_REMAINS)]:
        doubt = (
            f"rows {some_of(remains)} look like Gemma's thinking without its markers, which "
            "cannot be told from the answer. Generate them again with VLLMFastChat."
        )
        return Guess(found, False, doubt)
    if opened_by_prompt is not None or found.plain_words:
        return Guess(found, bool(opened_by_prompt), certain=given is not None)

    unopened = [output for output in outputs if not found.opens(output.text)]
    closers = [output.row for output in unopened if found.end in output.text]
    bare = [output.row for output in unopened if not (output.cut or found.end in output.text)]
    if not (closers or bare):
        if len(unopened) < len(outputs) or not outputs:
            return Guess(found, False)
        return Guess(found, True, "every output is cut, so all are taken as unfinished thinking.")
    share = len(closers) / (len(closers) + len(bare))
    if not closers or share >= 0.5:
        return Guess(found, bool(closers))
    opened = share > STRAY_SHARE
    doubt = (
        f"only rows {some_of(closers)} close a thinking that they never opened. The rest are "
        f"taken as {'unfinished thinking' if opened else 'answers'}."
    )
    return Guess(found, opened, doubt)
