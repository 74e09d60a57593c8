"""Read a cell that holds chat messages."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.tasks.questions.cells import Cell, unpacked
from opencompass_fastvllm.tasks.questions.pictures import images_in

Message = dict[str, Any]
IMAGE_MARK = "<image>"  # where verl and LLaVA place each image of the row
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
        content = "\n".join(str(part.get("text", "")) for part in content).strip() or IMAGE_MARK
    if not isinstance(content, str) or not content.strip():
        raise ConfigError(f"{place} needs a text in its last message. Fill it in.")
    return content


def with_images(
    messages: list[Message], images: Sequence[str], folder: Path, place: str
) -> list[Message]:
    """Put each image at its mark or empty image block, or else before the last message's text."""
    if not images and all(isinstance(message["content"], str) for message in messages):
        return messages
    contents = [_blocks(message["content"], bool(images), folder, place) for message in messages]
    marks = [block for blocks in contents for block in blocks if block.get("image") == ""]
    if not marks:
        contents[-1][:0] = ({"type": "image", "image": image} for image in images)
    elif len(marks) != len(images):
        raise ConfigError(
            f"{place}: its messages have places for {len(marks)} images, and it has "
            f"{len(images)}. Make them agree, or name their column with --image-column."
        )
    for mark, image in zip(marks, images, strict=False):
        mark["image"] = image
    return [each | {"content": blocks} for each, blocks in zip(messages, contents, strict=True)]


def _blocks(content: Any, has_marks: bool, folder: Path, place: str) -> list[dict[str, str]]:
    blocks = []
    for block in content if isinstance(content, list) else [content]:
        block = block if isinstance(block, dict) else {"type": "text", "text": block}
        if block.get("type") == "text":
            text = str(block.get("text", ""))
            for part in filter(None, re.split(f"({IMAGE_MARK})", text) if has_marks else [text]):
                is_mark = has_marks and part == IMAGE_MARK
                blocks.append({"type": "image", "image": ""} if is_mark else _text_block(part))
        elif block.get("type") in ("image", "image_url"):
            found = images_in({"image": ""} | block, folder, place) or [""]
            blocks += [{"type": "image", "image": image} for image in found]
        else:
            raise ConfigError(f"{place}: a message holds {block!r:.60}. Keep only text and images.")
    return blocks


def around_images(text: str, images: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the blocks of a text, with the images at its marks if each has one, or else first."""
    first, *rest = text.split(IMAGE_MARK) if images else [text]
    if len(rest) != len(images):
        return [*images, _text_block("".join([first, *rest]))]
    blocks: list[dict[str, Any]] = [_text_block(first)]
    for image, part in zip(images, rest, strict=True):
        blocks += [image, _text_block(part)]
    return [block for block in blocks if block != _text_block("")]


def _text_block(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def has_blocks(messages: Sequence[Message]) -> bool:
    return any(isinstance(message["content"], list) for message in messages)
