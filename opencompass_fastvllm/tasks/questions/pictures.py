"""Find a question's images. Those that a file holds as bytes are saved, so that each has a path."""

import base64
import io
import os
import re
import uuid
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.tasks.questions.cells import spells_a_list, unpacked

URL = re.compile(r"https?://|file://|data:")
# Where `datasets`, verl and OpenAI's messages keep an image within an object.
IMAGE_KEYS = ("bytes", "image", "image_url", "url", "path")


class SavedPicture(str):
    """The path of an image that the file held as bytes."""

    __slots__ = ()


def save_picture(content: bytes) -> SavedPicture | None:
    """Save an image in the user's cache, under its digest. Return None if it is not an image."""
    from PIL import Image

    try:
        kind = str(Image.open(io.BytesIO(content)).format).lower()
    except Image.DecompressionBombError:  # which will cost only its own row
        kind = "image"
    except Exception:
        return None
    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "fastvllm/images").expanduser()
    path = folder.absolute() / f"{sha256(content).hexdigest()[:32]}.{kind}"
    try:
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            draft = folder / uuid.uuid4().hex  # several tasks may read the file at once
            draft.write_bytes(content)
            draft.replace(path)
    except OSError as error:
        raise ConfigError(
            f"Cannot save an image in {folder}: {error.strerror}. Set XDG_CACHE_HOME to a folder "
            "that has room."
        ) from error
    return SavedPicture(path)


def holds_pictures(cell: Any) -> bool:
    if isinstance(cell, dict):
        return any(holds_pictures(cell.get(key)) for key in IMAGE_KEYS)
    return any(map(holds_pictures, cell)) if isinstance(cell, list) else type(cell) is SavedPicture


def images_in(cell: Any, folder: Path, place: str) -> list[str]:
    """Return the URL or the whole path of each image in a cell."""
    if isinstance(cell, str) and (cell == "[]" or spells_a_list(cell) or "{" in cell[:2]):
        cell = unpacked(cell)
    if isinstance(cell, list):
        return [image for item in cell for image in images_in(item, folder, place)]
    if isinstance(cell, dict) and cell.keys() & IMAGE_KEYS:
        return images_in(next(filter(None, map(cell.get, IMAGE_KEYS)), ""), folder, place)
    text = str(cell or "").strip()
    if URL.match(text) or isinstance(cell, SavedPicture):
        return [text]
    with suppress(ValueError):
        if saved := save_picture(base64.b64decode(text, validate=True)):
            return [str(saved)]
    names = filter(None, map(str.strip, re.split("[\n;；|]", text)))
    return [_file(name, folder, place) for name in names]


def _file(name: str, folder: Path, place: str) -> str:
    path = folder / name.replace("\\", "/")
    if not os.path.isfile(path):  # noqa: PTH113 (pathlib raises if a name is too long)
        raise ConfigError(
            f"{place}: its image {name!r:.80} is not a file. Give a URL, or a path from {folder}. "
            "If the column holds no images, rename it, or name another with --image-column."
        )
    return str(path)
