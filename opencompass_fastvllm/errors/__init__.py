"""Errors whose message names a cause and a fix."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

# Below this likeness, difflib offers names that only share a word or a few letters.
ALIKE = 0.7
MOST_LISTED = 12


class FastVLLMError(Exception):
    """The base class of every error whose message is meant for a user."""


class ConfigError(FastVLLMError, ValueError):
    """A setting or an input cannot work."""


class EngineError(FastVLLMError, RuntimeError):
    """An engine did not start, died, or refused a request."""


class EngineClosed(EngineError):
    """The run was stopped, and nothing went wrong."""


class StorageError(FastVLLMError, RuntimeError):
    """The run folder is in use, full, or written by a newer release."""


class GateFailed(FastVLLMError):
    """A score is missing, or is worse than `--fail-under` or `--fail-if-worse` allows."""


def reject_unknown(
    given: Iterable[str], known: Iterable[str], where: str, listed_in: str = "docs/options.md"
) -> None:
    """Raise for the first name that is not known, suggesting the nearest one that is."""
    names = sorted(known)
    for name in given:
        if name not in names:
            if near := get_close_matches(str(name), names, n=1, cutoff=ALIKE):
                fix = f"Did you mean {near[0]!r}?"
            elif len(names) <= MOST_LISTED:
                fix = f"Its options are: {', '.join(names)}."
            else:
                fix = f"Remove it, or see {listed_in}."
            raise ConfigError(f"{where} has no option {name!r}. {fix}")


def some_of(names: Sequence[str], shown: int = 3) -> str:
    """Join the first few names for a message, and count the rest."""
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more
