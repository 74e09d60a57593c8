"""The changes of settings under which earlier samples still count."""

import math
from collections.abc import Mapping
from typing import Any

CONTEXT_LENGTH = "model_kwargs.max_model_len"
OUTPUT_LIMITS = ("max_tokens", "the output cap")  # in a journal's settings, and in an origin's
REPEATS, RANGE = "n", "reader_cfg.test_range"


def only_raises_limits(before: Mapping[str, Any], after: Mapping[str, Any]) -> bool:
    """Return whether nothing changed except a higher output limit or context length."""
    changed = (name for name in {*before, *after} if before.get(name) != after.get(name))
    return all(_is_raised(name, before.get(name), after.get(name)) for name in changed)


def given_context_length(settings: Mapping[str, Any]) -> int | None:
    return _as_size(settings.get(CONTEXT_LENGTH))


def without_shard(dataset: Mapping[str, Any]) -> dict[str, Any]:
    """Return a shard's settings without the slice that its partitioner added to the range."""
    return {**dataset, RANGE: str(dataset.get(RANGE, "")).rpartition("[")[0] or None}


def _is_raised(name: str, before: Any, after: Any) -> bool:
    if name == CONTEXT_LENGTH:  # an automatic one counts as less, until a sample shows otherwise
        return (_as_size(after) or 0) > (_as_size(before) or 0)
    return name in OUTPUT_LIMITS and (after or math.inf) > (before or math.inf)


def _as_size(value: object) -> int | None:
    return value if isinstance(value, int) and value > 0 else None
