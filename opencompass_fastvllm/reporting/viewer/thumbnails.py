"""Makes small copies of the images in prompts. Nothing is downloaded."""

import base64
import io
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from opencompass_fastvllm.prompts.images import BadImage, refer_to

LONGEST_SIDE = 640
TOTAL_BYTES = 48 << 20
BATCH_SIZE = 32


class Picture(NamedTuple):
    name: str
    number: int | None = None  # index in the list of thumbnails
    problem: str = ""  # why there is no thumbnail


def thumbnails(locations: Iterable[str]) -> tuple[dict[str, Picture], list[str]]:
    """Return a `Picture` for each location, and the thumbnails as JPEGs in base64.

    If they do not all fit in `TOTAL_BYTES`, the later ones are left out.
    """
    distinct = list(dict.fromkeys(locations))
    no_room = f"the page holds at most {TOTAL_BYTES >> 20} MiB of images"
    pictures = {location: Picture(_name(location), problem=no_room) for location in distinct}
    jpegs: list[str] = []
    bytes_left = TOTAL_BYTES
    with ThreadPoolExecutor(4) as threads:
        while distinct and bytes_left > 0:
            batch, distinct = distinct[:BATCH_SIZE], distinct[BATCH_SIZE:]
            for location, thumbnail in zip(batch, threads.map(_thumbnail, batch), strict=True):
                if isinstance(thumbnail, BadImage):
                    pictures[location] = Picture(_name(location), problem=str(thumbnail))
                elif (bytes_left := bytes_left - len(thumbnail)) >= 0:
                    pictures[location] = Picture(_name(location), len(jpegs))
                    jpegs.append(thumbnail)
    return pictures, jpegs


def _name(location: str) -> str:
    if location.startswith("data:"):
        return "a data URL"
    return location.partition("?")[0][:300]  # The query may hold an access token.


def _thumbnail(location: str) -> str | BadImage:
    try:
        image = refer_to("the file", _source(location)).decode()
    except BadImage as problem:
        return BadImage(str(problem))  # Drops the traceback, whose frames hold the image.
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    image.save(jpeg := io.BytesIO(), "JPEG", quality=80)
    return base64.b64encode(jpeg.getvalue()).decode()


def _source(location: str) -> Path | str:
    if location.startswith("data:"):
        return location
    if location.lower().startswith(("http://", "https://")):
        raise BadImage("the page does not download images")
    if location.startswith("file://"):
        location = unquote(urlsplit(location).path)
    # Path's own methods raise on a name that is too long, or a file called ~1.png.
    path = os.path.expanduser(location)  # noqa: PTH111
    if not os.path.isfile(path):  # noqa: PTH113
        raise BadImage("the file was not found when the page was written")
    return Path(path)
