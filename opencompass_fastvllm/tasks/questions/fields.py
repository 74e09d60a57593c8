"""All of a row's columns by name, for a template, a scorer and the table of samples."""

import json
from collections.abc import Iterator
from typing import Any

from opencompass_fastvllm.tasks.questions.cells import Number, Unreadable, unpacked

# The dataset's column that holds each row's `Fields`. It is JSON, since rows may differ in shape.
ROW = "row"


class Fields(dict[str, Any]):
    """A row as the file gives it, with None for an empty cell. `row["a.b"]` is `row["a"]["b"]`."""

    @classmethod
    def from_json(cls, text: str) -> "Fields":
        return cls(json.loads(text))

    def to_json(self) -> str:
        return json.dumps(self)

    def __missing__(self, name: str) -> Any:
        for column in self:
            if name.startswith(f"{column}."):
                value = nested_field(self[column], name.removeprefix(f"{column}."))
                return plain(value) if isinstance(self[column], str) else value
        raise KeyError(name)

    def get(self, name: str, default: Any = None) -> Any:
        try:
            return self[name]
        except KeyError:
            return default

    def flat(self) -> Iterator[tuple[str, Any]]:
        """Yield each value that is not an object, with its dotted name."""
        for name, value in self.items():
            if isinstance(value, dict) and value:
                yield from ((f"{name}.{key}", item) for key, item in Fields(value).flat())
            else:
                yield name, value


def nested_field(value: Any, name: str) -> Any:
    """Return a field of an object or a list, which a text may spell. Raises KeyError."""
    value = unpacked(value)
    if isinstance(value, list):
        value = {str(place): item for place, item in enumerate(value)}
    return Fields(value if isinstance(value, dict) else {})[name]


def plain(cell: Any) -> Any:
    """Return a cell's value with Python's own types."""
    if isinstance(cell, Number):
        return json.loads(cell) if len(cell) < Number.LONGEST else str(cell)
    if isinstance(cell, Unreadable):
        return cell.text
    if isinstance(cell, dict):
        return {key: plain(item) for key, item in cell.items()}
    return list(map(plain, cell)) if isinstance(cell, list) else cell
