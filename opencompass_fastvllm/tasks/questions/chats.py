"""Read a cell that holds chat messages."""

from typing import Any

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.tasks.questions.cells import Cell, unpacked

Message = dict[str, Any]
SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}


def messages_in(cell: Cell) -> list[Message]:
    """Return the messages of a cell in OpenAI's or ShareGPT's layout, or none."""
    items = unpacked(cell)
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        return []
    if all(item.keys() >= {"from", "value"} for item in items):
        return [
            {"role": SHAREGPT_ROLES.get(str(item["from"]), item["from"]), "content": item["value"]}
            for item in items
        ]
    if not all(item.keys() >= {"role", "content"} for item in items):
        return []
    return [_without_nulls(item) | {"content": _content(item["content"])} for item in items]


def _without_nulls(item: Any) -> Any:
    """Drop the nulls with which Parquet pads the shorter objects of a column."""
    return {k: v for k, v in item.items() if v is not None} if isinstance(item, dict) else item


def _content(content: Any) -> Any:
    return list(map(_without_nulls, content)) if isinstance(content, list) else content or ""


def asked_in(messages: list[Message], place: str) -> str:
    """Return the text of the last message, which the model must answer."""
    if messages[-1]["role"] == "assistant":
        raise ConfigError(
            f"{place}: its messages end with the assistant's, which would show the model an "
            "answer. Remove that message, or name another column with --question-column."
        )
    content = messages[-1]["content"]
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        content = "\n".join(str(part.get("text", "")) for part in content).strip() or "<image>"
    if not isinstance(content, str) or not content.strip():
        raise ConfigError(f"{place} needs a text in its last message. Fill it in.")
    return content
