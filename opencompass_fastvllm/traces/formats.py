"""How each family of models marks its thinking. Nothing else knows a marker."""

import functools
from collections.abc import Container
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Format:
    name: str
    start: str
    end: str
    # What ends the thinking when an answer is forced, if not `end` and a blank line.
    forced_end: str = ""
    # A token that gives the family away, where its markers are in no template or vocabulary.
    family_token: str = ""
    # Any model might write these markers, so they count only with other evidence.
    plain_words: bool = False

    @property
    def closing(self) -> str:
        return self.forced_end or f"{self.end}\n\n"

    def is_left_open(self, cue: str) -> bool:
        """Whether a prompt that ends in `cue` has begun the thinking for the model."""
        return cue.rfind(self.start) > cue.rfind(self.end)

    def opens(self, text: str, position: int = 0) -> bool:
        return text.startswith(self.start, _past_blanks(text, position))

    def answer_after(self, text: str, closed_at: int, forced: bool = False) -> int | None:
        """Where the answer starts, given where the thinking first closed. None if nowhere."""
        if forced:  # a model may think on past our closing, up to one of its own
            closed_at = max(closed_at, self._last_closing(text) or 0)
        while self.opens(text, closed_at):
            if (found := text.find(self.end, closed_at)) < 0:
                return None
            closed_at = found + len(self.end)
        return _past_blanks(text, closed_at)

    def find_answer(self, text: str, opened_by_prompt: bool) -> int | None:
        """The same from the text alone. An output that never thinks is all answer."""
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
    """gpt-oss writes a series of messages, and the one on the `final` channel is its answer."""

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
GEMMA = Format("gemma4", "<|channel>", "<channel|>", forced_end="<channel|>")
# Where a template or a vocabulary has several, the first is meant.
FORMATS = (
    HARMONY,
    GEMMA,
    Format("seed-oss", "<seed:think>", "</seed:think>"),
    Format("magistral", "[THINK]", "[/THINK]", forced_end="[/THINK]"),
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
# What is left of two formats in a file that was decoded without special tokens.
HARMONY_REMAINS = Format("harmony", "analysis", "assistantfinal", plain_words=True)
GEMMA_REMAINS = "thought\n"


def named_in(template: str) -> Format | None:
    return next(
        (known for known in FORMATS if known.end in template or known.start in template), None
    )


def of_model(template: str, vocabulary: Container[str]) -> Format:
    held = (
        known
        for known in FORMATS
        if (known.family_token or known.start) in vocabulary or known.start in vocabulary
    )
    return named_in(template) or next(held, THINK)


def with_markers(start: str | None, end: str | None) -> Format:
    """The user's own. One marker of a known format is enough to name it."""
    for known in FORMATS:
        if start in (None, known.start) and end in (None, known.end):
            return known
    return Format("custom", start or THINK.start, end or THINK.end)


def _past_blanks(text: str, position: int) -> int:
    while text[position : position + 1].isspace():
        position += 1
    return position


def _final_message(text: str) -> str | None:
    """None where the library is missing, or refuses an output that is cut or malformed."""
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
    """vLLM brings one of two packages that own this import name, so we depend on neither."""
    try:
        from openai_harmony import load_harmony_encoding

        return load_harmony_encoding("HarmonyGptOss")
    except (ImportError, RuntimeError):  # the older one downloads its vocabulary
        return None
