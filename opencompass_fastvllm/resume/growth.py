"""The changes of settings under which earlier samples still count: more room to write."""

import math
from collections.abc import Mapping
from typing import Any

WINDOW = "model_kwargs.max_model_len"
CAPS = ("max_tokens", "the output cap")  # in a journal's settings, and in an origin's


def only_gives_room(before: Mapping[str, Any], after: Mapping[str, Any]) -> bool:
    """Also true if nothing has changed."""
    changed = (name for name in {*before, *after} if before.get(name) != after.get(name))
    return all(_is_raised(name, before.get(name), after.get(name)) for name in changed)


def given_window(settings: Mapping[str, Any]) -> int | None:
    return _as_size(settings.get(WINDOW))


def _is_raised(name: str, before: Any, after: Any) -> bool:
    if name == WINDOW:  # an automatic one is taken to be less, until a sample shows otherwise
        return (_as_size(after) or 0) > (_as_size(before) or 0)
    return name in CAPS and (after or math.inf) > (before or math.inf)


def _as_size(value: object) -> int | None:
    return value if isinstance(value, int) and value > 0 else None
