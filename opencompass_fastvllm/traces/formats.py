"""The thinking markers of each model family. No other module hard-codes a format."""

import functools
import re
from collections.abc import Collection, Iterable, Mapping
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
    # Other ways in which a model opens and closes its thinking.
    other_starts: tuple[str, ...] = ()
    other_ends: tuple[str, ...] = ()
    # The markers around the answer itself, which are no part of it.
    answer_starts: tuple[str, ...] = ()
    answer_ends: tuple[str, ...] = ()

    @property
    def starts(self) -> tuple[str, ...]:
        return self.start, *self.other_starts

    @property
    def ends(self) -> tuple[str, ...]:
        return self.end, *self.other_ends

    @property
    def closing(self) -> str:
        return self.forced_end or f"{self.end}\n\n"

    def is_left_open(self, cue: str) -> bool:
        """Return whether a prompt that ends in `cue` has already opened the thinking."""
        return cue.rfind(self.start) > cue.rfind(self.end)

    def opens(self, text: str, position: int = 0) -> bool:
        return text.startswith(self.starts, _skip_whitespace(text, position))

    def closes(self, text: str) -> bool:
        return any(end in text for end in self.ends)

    def thinking_in(self, text: str) -> str:
        """Return the text before the first end marker, or all of it if there is none."""
        return text[: min((text.find(end) for end in self.ends if end in text), default=None)]

    def answer_after(self, text: str, closed_at: int, forced: bool = False) -> int | None:
        """Return where the answer starts, given where the thinking first closed, or None."""
        if forced:  # a model may keep thinking after a forced close, until its own end marker
            closed_at = max(closed_at, self._last_closing(text) or 0)
        while self.opens(text, closed_at):
            later = [at + len(end) for end in self.ends if (at := text.find(end, closed_at)) >= 0]
            if not later:
                return None
            closed_at = min(later)
        start = _skip_whitespace(text, closed_at)
        marker = next((mark for mark in self.answer_starts if text.startswith(mark, start)), "")
        return _skip_whitespace(text, start + len(marker))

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
        return max((text.rfind(end) + len(end) for end in self.ends if end in text), default=None)


class KimiK3(Format):
    """A format whose model may write its answer where the prompt opened the thinking."""

    def answer_after(self, text: str, closed_at: int, forced: bool = False) -> int | None:
        if not text.endswith(self.answer_ends, 0, closed_at):
            return super().answer_after(text, closed_at, forced)
        before = max(
            (
                text.rfind(marker, 0, closed_at) + len(marker)
                for marker in (*self.starts, *self.ends)
                if marker not in self.answer_ends and marker in text[:closed_at]
            ),
            default=0,
        )
        return super().answer_after(text, before)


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


def _kimi_tags(kind: str, name: str) -> tuple[str, str]:
    """Return a tag as it is written, and as tokenizers that space out special tokens decode it."""
    return f"<|{kind}|>{name}<|sep|>", f"<|{kind}|> {name} <|sep|>"


THINK = Format("think", "<think>", "</think>")
HARMONY = Harmony(
    "harmony",
    "<|channel|>",
    "<|channel|>final",
    forced_end="<|end|><|start|>assistant<|channel|>final<|message|>",
)
MAGISTRAL = Format("magistral", "[THINK]", "[/THINK]", forced_end="[/THINK]")
GEMMA = Format("gemma4", "<|channel>", "<channel|>", forced_end="<channel|>")
KIMI_K3 = KimiK3(
    "kimi-k3",
    "<|open|>think<|sep|>",
    "<|close|>think<|sep|>",
    forced_end="<|close|>think<|sep|><|open|>response<|sep|>",
    other_starts=_kimi_tags("open", "think")[1:],
    other_ends=(
        *_kimi_tags("close", "think")[1:],
        *_kimi_tags("open", "response"),
        *_kimi_tags("close", "response"),
    ),
    answer_starts=_kimi_tags("open", "response"),
    answer_ends=_kimi_tags("close", "response"),
)
# If a template or a vocabulary matches several formats, the first one wins.
FORMATS = (
    HARMONY,
    GEMMA,
    Format("seed-oss", "<seed:think>", "</seed:think>"),
    MAGISTRAL,
    Format("minimax-m3", "<mm:think>", "</mm:think>"),
    Format(
        "cohere",
        "<|START_THINKING|>",
        "<|END_THINKING|>",
        forced_end="<|END_THINKING|>",
        answer_starts=("<|START_RESPONSE|>", "<|START_TEXT|>"),
    ),
    KIMI_K3,
    Format("k2-horizon", "<ifm|think>", "</ifm|think>"),
    Format("k2-horizon-medium", "<ifm|think_fast>", "</ifm|think_fast>"),
    Format("k2-horizon-low", "<ifm|think_faster>", "</ifm|think_faster>"),
    Format(
        "plamo3",
        "<|plamo:begin_think:plamo|>",
        "<|plamo:end_think:plamo|>",
        forced_end="<|plamo:end_think:plamo|>",
        family_token="<|plamo:begin_",
    ),
    Format(
        "muse",
        "to=self<|message|>",
        "to=user<|message|>",
        forced_end="<|eom|><|start|>assistant to=user<|message|>",
        # A message to nobody is thinking, and the first message may already be the answer.
        other_starts=("<|message|>", "to=user"),
    ),
    Format(
        "inkling",
        "<|content_thinking|>",
        "<|content_text|>",
        forced_end="<|end_message|><|message_model|><|content_text|>",
    ),
    THINK,
    Format("kimi", "◁think▷", "◁/think▷", family_token="<|im_middle|>"),
    Format("ergo", "<ctrl1>", "<ctrl2>", forced_end="<ctrl2>"),
    Format(
        "granite",
        "Here is my thought process:",
        "Here is my response:",
        plain_words=True,
        other_starts=("Here's my thought process:",),
        other_ends=("Here's my response:",),
    ),
)
# How some formats look in text that was decoded without special tokens.
STRIPPED = (
    Format("harmony", "analysis", "assistantfinal", plain_words=True),
    Format("kimi-k3", KIMI_K3.start, "thinkresponse"),
    Format("muse", "to=self", "to=user", plain_words=True),
)
GEMMA_STRIPPED = "thought\n"
# Each of Hunyuan's checkpoints may add a suffix of its own, as in <think:6124c78e>.
HUNYUAN_MARKER = re.compile(r"</?think(:[^\s<>{}'\"]{1,40})>")
# What a model writes around its answer, with and without special tokens.
AROUND_ANSWERS = re.compile(
    r"<\|(?:open|close)\|> ?\w{1,20} ?<\|sep\|>|responsemessage$|</?response>|</answer>"
    r"|<\|(?!(?:begin|end)_of_box)[\w:]{1,30}\|>|<ctrl\d+>|</s>"
)
LITERAL_TAIL = re.compile(r"(?:\\\W|[^][\\(){}|?*+.^$])+$")


def named_in(template: str) -> Format | None:
    """Return the first format whose marker appears in a chat template, if any."""
    known = (*suffixed_in([template]), *FORMATS)
    return next((fmt for fmt in known if fmt.end in template or fmt.start in template), None)


def suffixed_in(texts: Iterable[str]) -> list[Format]:
    """Return a format for each suffix that Hunyuan's markers have in these texts."""
    suffixes = dict.fromkeys(found[1] for text in texts if (found := HUNYUAN_MARKER.search(text)))
    return [Format("hunyuan", f"<think{suffix}>", f"</think{suffix}>") for suffix in suffixes]


def declared_in(response_template: Mapping[str, Any] | None) -> Format | None:
    """Return the format that a tokenizer's `response_template` declares, if it has markers."""
    fields = (response_template or {}).get("fields", {})
    field = fields.get("reasoning_content") or fields.get("thinking") or {}
    starts, ends = _literals(field, "open"), _literals(field, "close")
    if not (starts and ends):
        return None
    return named_in(starts[0]) or Format(
        "declared",
        starts[0],
        ends[0],
        other_starts=starts[1:],
        other_ends=ends[1:],
        answer_starts=_literals(fields.get("content", {}), "open"),
    )


def _literals(field: Mapping[str, Any], key: str) -> tuple[str, ...]:
    """Return a field's markers. Of a pattern, return the fixed text with which it ends."""
    markers = field.get(key) or []
    if tail := LITERAL_TAIL.search(re.sub(r"\\[sn][*+?]?", " ", field.get(f"{key}_pattern", ""))):
        markers = re.sub(r"\\(\W)", r"\1", tail[0])
    return tuple(filter(None, map(str.strip, [markers] if isinstance(markers, str) else markers)))


def of_model(template: str, vocabulary: Collection[str]) -> Format:
    """Return a model's format: from its template, else from its vocabulary, else `<think>`."""
    in_vocabulary = (
        fmt
        for fmt in (*suffixed_in(token for token in vocabulary if "<think:" in token), *FORMATS)
        if (fmt.family_token or fmt.start) in vocabulary or fmt.start in vocabulary
    )
    return named_in(template) or next(in_vocabulary, THINK)


def with_markers(start: str | None, end: str | None) -> Format:
    """Return the format for the user's markers. One marker is enough to select a known format."""
    for fmt in (*FORMATS, *suffixed_in([start or end or ""])):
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
