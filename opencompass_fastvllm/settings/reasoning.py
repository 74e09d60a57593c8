"""The `reasoning` option: checked, and resolved for a dataset."""

import logging
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

import msgspec

from opencompass_fastvllm.errors import ConfigError, reject_unknown
from opencompass_fastvllm.settings.values import Positive, require
from opencompass_fastvllm.traces import formats
from opencompass_fastvllm.traces.formats import Format
from opencompass_fastvllm.traces.thinking import OnLoop

log = logging.getLogger(__name__)
Marker = Annotated[str, msgspec.Meta(pattern=r"\S")]


class Reasoning(msgspec.Struct, frozen=True):
    """One dataset's reasoning options, as docs/reasoning.md describes them."""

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

    def settings(self) -> dict[str, Any]:
        """Return the non-default options, so that adding an option invalidates no stored run."""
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
        matching = (
            options for key, options in self._patterns.items() if name and fnmatchcase(name, key)
        )
        return self._patterns.get(name or "") or next(matching, self._common)

    def warn_of_unused_patterns(self, names: Callable[[], Iterable[str]]) -> None:
        if self._checked or not self._patterns:
            return
        self._checked, known = True, list(names())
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
