"""The outputs in a row of a predictions file, whatever its shape."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import UNSET, UnsetType

# In a dialogue's turn, and in a rollout.
TEXT_KEYS = ("assistant", "prediction")
THINKING = "thinking"
COLUMNS = "columns"  # of the user's file, such as an id
PROMPT_KEYS = ("prompt", "content", "text")
IMAGE_KEYS = ("image", "image_url", "url", "path")


class Output(NamedTuple):
    row: str
    text: str
    answer_start: int | UnsetType | None = UNSET
    ending: str | None = None  # of its last stretch, which may be a forced answer
    looped: bool = False

    @property
    def cut(self) -> bool:
        return self.ending in ("length", "loop")


def outputs_of(name: str, row: Mapping[str, Any], key: str = "prediction") -> Iterator[Output]:
    """Yield each text in a row of a predictions file, in order."""

    def within(name: str, value: Any, records: Sequence[Any]) -> Iterator[Output]:
        if isinstance(value, str):
            start, ending, reason, looped = records
            recorded = start is None or (type(start) is int and 0 <= start <= len(value))
            yield Output(
                name,
                value,
                start if recorded else UNSET,
                ending or reason or None,
                reason == "loop" or looped is True,
            )
        elif isinstance(value, list):
            for index, item in enumerate(value):
                parts = [_part(whole, index, len(value)) for whole in records]
                yield from within(f"{name}[{index}]", item, parts)
        elif inner := _text_key(value):
            yield from within(name, value[inner], records)

    endings = map(row.get, ("ending", "finish_reason", "looped"))
    return within(name, row.get(key), [row.get("answer_start", UNSET), *endings])


def asked_in(row: Mapping[str, Any]) -> tuple[str, list[str]]:
    """Return a row's prompt as text, whichever template made it, and its images' locations."""
    texts: list[str] = []
    images: list[str] = []

    def gather(node: Any, into: list[str]) -> None:
        if isinstance(node, str):
            into.append(node)
        elif isinstance(node, list):
            for item in node:
                gather(item, into)
        elif isinstance(node, dict):
            for key, item in node.items():
                if key in PROMPT_KEYS or key in IMAGE_KEYS:
                    gather(item, images if key in IMAGE_KEYS else texts)

    labels = [value for key, value in row.items() if key.startswith("label: ")]
    turns = row.get("prediction") if isinstance(row.get("prediction"), list) else []
    dialogue = [turn.get("user") for turn in turns or () if isinstance(turn, dict)]
    gather(row.get("origin_prompt") or row.get("prompt") or labels or dialogue, texts)
    return "\n".join(filter(None, map(str.strip, texts))), images


def with_texts(prediction: Any, texts: Iterator[str]) -> Any:
    """Copy a prediction, with the next of `texts` in place of each of its own."""
    if isinstance(prediction, str):
        return next(texts)
    if isinstance(prediction, list):
        return [with_texts(item, texts) for item in prediction]
    if inner := _text_key(prediction):
        return {**prediction, inner: with_texts(prediction[inner], texts)}
    return prediction


def with_thinking_apart(row: Mapping[str, Any], put_before: Callable[[str], str]) -> dict[str, Any]:
    """Copy a row, with only the answers as its prediction, and the rest under `thinking`.

    `put_before` gives the text to put before an answer, which `answer_start` then points past.
    """
    texts, thoughts, starts = [], [], []
    for _, text, start, *_ in outputs_of("", row):
        cut_at = 0 if start is UNSET else len(text) if start is None else start
        before = put_before(text[cut_at:])
        texts.append(before + text[cut_at:])
        thoughts.append(text[:cut_at])
        starts.append(None if start is None else len(before))
    return {
        **row,
        "prediction": with_texts(row["prediction"], iter(texts)),
        "answer_start": _shaped_like(row["prediction"], iter(starts)),
        THINKING: _shaped_like(row["prediction"], iter(thoughts)),
    }


def with_whole_outputs(row: Mapping[str, Any]) -> Mapping[str, Any]:
    """Undo `with_thinking_apart`. Any other row comes back as it is."""
    if not (THINKING in row and "answer_start" in row):
        return row
    texts, starts = [], []
    thoughts = {thought.row: thought.text for thought in outputs_of("", row, THINKING)}
    for name, text, start, *_ in outputs_of("", row):
        thought = thoughts.get(name, "")
        texts.append(thought + ("" if start is None else text[start or 0 :]))
        starts.append(None if start is None else len(thought))
    return {key: value for key, value in row.items() if key != THINKING} | {
        "prediction": with_texts(row["prediction"], iter(texts)),
        "answer_start": _shaped_like(row["prediction"], iter(starts)),
    }


def _shaped_like(prediction: Any, values: Iterator[Any]) -> Any:
    """Arrange one value for each of a prediction's texts in the same nested lists."""
    if isinstance(prediction, list):
        return [_shaped_like(item, values) for item in prediction]
    if inner := _text_key(prediction):
        return _shaped_like(prediction[inner], values)
    return next(values) if isinstance(prediction, str) else None


def _part(whole: Any, index: int, size: int) -> Any:
    return whole[index] if isinstance(whole, list) and len(whole) == size else UNSET


def _text_key(value: Any) -> str | None:
    return (
        next((key for key in TEXT_KEYS if key in value), None) if isinstance(value, dict) else None
    )
