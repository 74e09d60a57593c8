"""The `reasoning` option: checked, resolved for a dataset, and watched for mistakes."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

import msgspec

from opencompass_fastvllm.core import formats
from opencompass_fastvllm.core.formats import Format
from opencompass_fastvllm.core.outcome import Outcome
from opencompass_fastvllm.core.reasoning import OnLoop, Thinking
from opencompass_fastvllm.errors import ConfigError, reject_unknown
from opencompass_fastvllm.plugin.options import Positive, require
from opencompass_fastvllm.plugin.prompts import PromptEncoder

log = logging.getLogger(__name__)
Marker = Annotated[str, msgspec.Meta(pattern=r"\S")]
EARLY_OUTPUTS = 8


class Reasoning(msgspec.Struct, frozen=True):
    """docs/reasoning.md describes each field."""

    budget: Annotated[int, msgspec.Meta(ge=0)] | Literal["auto"] | None = None
    answer_tokens: Positive | None = None
    on_loop: OnLoop = "stop"
    closing_phrase: str = "\n\nMy time to think is up, so I will give my best final answer now.\n"
    start_marker: Marker | None = None
    end_marker: Marker | None = None
    stop_in_thinking: bool = False

    @property
    def forces_answers(self) -> bool:
        return self.budget is not None or self.on_loop == "answer"

    @property
    def own_format(self) -> Format | None:
        start, end = (marker and marker.strip() for marker in (self.start_marker, self.end_marker))
        return formats.with_markers(start, end) if start or end else None

    def thinking(self, encoder: PromptEncoder) -> Thinking:
        cue = encoder.answer_cue()

        def marked_as(way: Format, others: Sequence[Thinking] = ()) -> Thinking:
            closing = encoder.tokenize(self.closing_phrase + way.closing)
            return Thinking(
                way, way.is_left_open(cue), closing, self.budget, self.answer_tokens, others
            )

        if self.own_format:
            return marked_as(self.own_format)
        others = (way for way in formats.FORMATS if way != encoder.format and not way.plain_words)
        return marked_as(encoder.format, list(map(marked_as, others)))

    def settings(self) -> dict[str, Any]:
        """Only what differs from the defaults, so that a new option spoils no old journal."""
        ours, defaults = msgspec.structs.asdict(self), msgspec.structs.asdict(Reasoning())
        defaults |= {"start_marker": formats.THINK.start, "end_marker": formats.THINK.end}
        return {
            f"reasoning.{key}": value
            for key, value in ours.items()
            if value != defaults[key] and value is not None
        }


class ReasoningOption:
    def __init__(self, given: Mapping[str, Any]) -> None:
        common = dict(given)
        overrides = common.pop("per_dataset", {})
        require("reasoning per_dataset", overrides, dict[str, dict[str, Any]])
        self._common = _parse(common, "reasoning", also=["per_dataset"])
        self._patterns = {
            pattern: _parse(common | override, f"reasoning per_dataset[{pattern!r}]")
            for pattern, override in overrides.items()
        }
        self._checked = False

    def for_dataset(self, name: str | None) -> Reasoning:
        matching = (it for key, it in self._patterns.items() if name and fnmatchcase(name, key))
        return self._patterns.get(name or "") or next(matching, self._common)

    def warn_of_unused_patterns(self, names: Iterable[str]) -> None:
        if self._checked or not self._patterns:
            return
        self._checked, known = True, list(names)
        for pattern in self._patterns if known else ():
            if not any(name == pattern or fnmatchcase(name, pattern) for name in known):
                log.warning("reasoning per_dataset: %r matches no dataset's abbr.", pattern)


def _parse(given: Mapping[str, Any], where: str, also: Iterable[str] = ()) -> Reasoning:
    reject_unknown(given, [*Reasoning.__struct_fields__, *also], where)
    for field in msgspec.structs.fields(Reasoning):
        if field.name in given:
            require(f"{where} {field.name}", given[field.name], field.type)
    parsed = Reasoning(**given)
    if (own := parsed.own_format) and own.start == own.end:
        raise ConfigError(f"{where} start_marker and end_marker must differ.")
    return parsed


class BudgetWatch:
    """Warns of a budget that cannot do what it says."""

    def __init__(self, dataset: str, thinking: Thinking, cap: int | None) -> None:
        self._dataset = dataset
        self._marker = thinking.format.start
        self._watching = thinking.budget is not None
        self._seen = 0
        budget = thinking.budget if isinstance(thinking.budget, int) else 0
        needed = budget + len(thinking.closing) + (thinking.answer_tokens or 1)
        if self._watching and cap and needed > cap:
            log.warning(
                "%s: the thinking budget, its closing phrase and the answer need %d tokens, but "
                "the output cap is %d, so they get less. Set max_out_len_override=%d or more.",
                *(dataset, needed, cap, needed),
            )

    def see(self, outcome: Outcome) -> None:
        self._seen += 1
        self._watching &= outcome.thinking_tokens is None
        if self._seen == EARLY_OUTPUTS:
            self.conclude()

    def conclude(self) -> None:
        if self._watching and self._seen:
            self._watching = False
            log.warning(
                "%s: a thinking budget is set, but none of %d outputs thinks: neither the chat "
                "template nor the model opens %r. Check enable_thinking, or set start_marker and "
                "end_marker in reasoning.",
                *(self._dataset, self._seen, self._marker),
            )
