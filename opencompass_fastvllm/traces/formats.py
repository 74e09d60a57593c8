"""The thinking markers of each model family. No other module hard-codes a format."""

import functools
from collections.abc import Container
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Format:
    name: str
    start: str
    end: str
    # The text that closes the thinking when an answer is forced. The default is `end` and a blank
    # line.
    forced_end: str = ""
    # A token that identifies the family, if its markers are in neither template nor vocabulary.
    family_token: str = ""
    # Whether the markers are ordinary words, which count only together with other evidence.
    plain_words: bool = False

    @property
    def closing(self) -> str:
        return self.forced_end or f"{self.end}\n\n"

    def is_left_open(self, cue: str) -> bool:
        """Return whether a prompt that ends in `cue` has already opened the thinking."""
        return cue.rfind(self.start) > cue.rfind(self.end)

    def opens(self, text: str, position: int = 0) -> bool:
        return text.startswith(self.start, _skip_whitespace(text, position))

    def answer_after(self, text: str, closed_at: int, forced: bool = False) -> int | None:
        """Return where the answer starts, given where the thinking first closed, or None."""
        if forced:  # a model may keep thinking after a forced close, until its own end marker
            closed_at = max(closed_at, self._last_closing(text) or 0)
        while self.opens(text, closed_at):
            if (found := text.find(self.end, closed_at)) < 0:
                return None
            closed_at = found + len(self.end)
        return _skip_whitespace(text, closed_at)

    def find_answer(self, text: str, opened_by_prompt: bool) -> int | None:
        """Return where the answer starts, from the text alone, or None if there is no answer.

        An output with no thinking is all answer.
        """
        if not (opened_by_prompt or self.opens(text)):
            return 0
        closed_at = self._last_closing(text)
        if closed_at is None or (not self.plain_words and self.start in text[closed_at:]):
            return None
        return self.answer_after(text, closed_at)

    def _last_closing(self, text: str) -> int | None:
        found = text.rfind(self.end)
        return None if found < 0 else found + len(self.end)


class Harmony(Format):
    """The gpt-oss format: a series of messages, where the `final` channel holds the answer."""

    HEADER_END = "<|message|>"

    def answer_after(self, text: str, closed_at: int, forced: bool = False) -> int | None:
        if self.end not in text:  # the user has asked for special tokens to be dropped
            return closed_at
        if (answer := _final_message(text)) and answer in text:
            return text.rindex(answer)
        header = text.find(self.HEADER_END, text.rindex(self.end))
        return None if header < 0 else header + len(self.HEADER_END)


THINK = Format("think", "<think>", "</think>")
HARMONY = Harmony(
    "harmony",
    "<|channel|>",
    "<|channel|>final",
    forced_end="<|end|><|start|>assistant<|channel|>final<|message|>",
)
MAGISTRAL = Format("magistral", "[THINK]", "[/THINK]", forced_end="[/THINK]")
GEMMA = Format("gemma4", "<|channel>", "<channel|>", forced_end="<channel|>")
# If a template or a vocabulary matches several formats, the first one wins.
FORMATS = (
    HARMONY,
    GEMMA,
    Format("seed-oss", "<seed:think>", "</seed:think>"),
    MAGISTRAL,
    Format("minimax-m3", "<mm:think>", "</mm:think>"),
    Format("cohere", "<|START_THINKING|>", "<|END_THINKING|>", forced_end="<|END_THINKING|>"),
    Format(
        "inkling",
        "<|content_thinking|>",
        "<|content_text|>",
        forced_end="<|end_message|><|message_model|><|content_text|>",
    ),
    THINK,
    Format("kimi", "◁think▷", "◁/think▷", family_token="<|im_middle|>"),
    Format("granite", "Here is my thought process:", "Here is my response:", plain_words=True),
)
# How two formats look in text that was decoded without special tokens.
HARMONY_STRIPPED = Format("harmony", "analysis", "assistantfinal", plain_words=True)
GEMMA_STRIPPED = "thought\n"


def named_in(template: str) -> Format | None:
    """Return the first format whose marker appears in a chat template, if any."""
    return next((fmt for fmt in FORMATS if fmt.end in template or fmt.start in template), None)


def of_model(template: str, vocabulary: Container[str]) -> Format:
    """Return a model's format: from its template, else from its vocabulary, else `<think>`."""
    in_vocabulary = (
        fmt
        for fmt in FORMATS
        if (fmt.family_token or fmt.start) in vocabulary or fmt.start in vocabulary
    )
    return named_in(template) or next(in_vocabulary, THINK)


def with_markers(start: str | None, end: str | None) -> Format:
    """Return the format for the user's markers. One marker is enough to select a known format."""
    for fmt in FORMATS:
        if start in (None, fmt.start) and end in (None, fmt.end):
            return fmt
    return Format("custom", start or THINK.start, end or THINK.end)


def _skip_whitespace(text: str, position: int) -> int:
    while text[position : position + 1].isspace():
        position += 1
    return position


def _final_message(text: str) -> str | None:
    """Return the `final` message, or None if openai_harmony is missing or cannot parse the text."""
    if (encoding := _harmony_encoding()) is None:
        return None
    from openai_harmony import Role

    try:
        tokens = encoding.encode(text, allowed_special="all")
        messages = encoding.parse_messages_from_completion_tokens(tokens, Role.ASSISTANT)
    except RuntimeError:
        return None
    finals = [message.content[0].text for message in messages if message.channel == "final"]
    return str(finals[-1]) if finals else None


@functools.cache
def _harmony_encoding() -> Any:
    """Load the Harmony encoding, or return None if it is unavailable.

    vLLM installs one of two packages with this import name, so we depend on neither.
    """
    try:
        from openai_harmony import load_harmony_encoding

        return load_harmony_encoding("HarmonyGptOss")
    except (ImportError, RuntimeError):  # the older one downloads its vocabulary
        return None
