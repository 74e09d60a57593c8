"""Finds which of several settings gives a dataset its output limit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

OVERRIDE = "max_out_len_override"


@dataclass(frozen=True)
class OutputLimit:
    """An output limit, with the setting that it came from and how to raise it."""

    tokens: int | None
    setting: str
    fix: str

    def __str__(self) -> str:
        return f"{self.setting}={self.tokens}"


def effective_limit(
    override: int | None, kwargs: Mapping[str, Any], asked: int | None, model_limit: int | None
) -> OutputLimit:
    """Return the limit that applies: our override first, then OpenCompass's own order.

    `asked` is the dataset's max_out_len, into which OpenCompass has already put the model's
    if the dataset had none.
    """
    if override:
        return OutputLimit(override, OVERRIDE, "Raise it")
    if "max_tokens" in kwargs:
        return OutputLimit(
            kwargs["max_tokens"], "generation_kwargs max_tokens", "Raise or remove it"
        )
    if asked == model_limit:
        return OutputLimit(asked, "the model's max_out_len", "Raise it")
    wanted = model_limit if model_limit and asked and model_limit > asked else "N"
    return OutputLimit(asked, "the dataset's max_out_len", f"Set {OVERRIDE}={wanted} on the model")
