"""Reads parts of a dataset's config."""

from collections.abc import Iterator, Mapping
from typing import Any


def parts_named(node: Any, key: str) -> Iterator[Any]:
    """Yield the dicts under this key, at any depth of a config."""
    if isinstance(node, Mapping):
        for name, value in node.items():
            if name == key and isinstance(value, Mapping):
                yield value
            yield from parts_named(value, key)


def judges_of(dataset: Mapping[str, Any]) -> list[Any]:
    """Return the judges' configs. An empty one stands for the judge that the environment names."""
    return list(parts_named(dataset.get("eval_cfg"), "judge_cfg"))


def inferencer_of(dataset: Mapping[str, Any]) -> Mapping[str, Any]:
    found: Mapping[str, Any] = dataset.get("infer_cfg", {}).get("inferencer", {})
    return found
