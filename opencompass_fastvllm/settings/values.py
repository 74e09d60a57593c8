"""Checks values that the user gave, and converts them to plain data."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import msgspec

from opencompass_fastvllm.errors import ConfigError

Positive = Annotated[int, msgspec.Meta(gt=0)]
T = TypeVar("T")


def plain(value: Any) -> Any:
    """Return a deep copy without mmengine's dict class, which an engine need not import."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return tuple(map(plain, value)) if isinstance(value, tuple) else value


def require(name: str, value: T, expected: Any) -> T:
    try:
        msgspec.convert(value, expected)
    except msgspec.ValidationError as error:
        choices = get_args(expected) if get_origin(expected) is Literal else ()
        fix = f"Use one of {', '.join(map(repr, choices))}" if choices else error
        raise ConfigError(f"{name}={value!r} cannot work. {fix}.") from None
    return value


def jsonable(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings as they read back from JSON, which is the same in every process."""

    def describe(value: Any) -> Any:
        if isinstance(value, set | frozenset):
            return sorted(value, key=str)
        if hasattr(value, "__qualname__"):
            return f"{value.__module__}.{value.__qualname__}"
        if " at 0x" in repr(value):  # an address differs from one process to the next
            return [describe(type(value)), getattr(value, "__dict__", None)]
        return repr(value)

    return dict(json.loads(json.dumps(settings, default=describe)))


def mapping(name: str, value: Mapping[str, Any] | None) -> dict[str, Any]:
    return require(name, plain(value), dict[str, Any] | None) or {}
