"""Finds the image blocks in prompts, and resolves their paths and URLs to image references."""

import functools
import os
import ssl
import string
import tempfile
import threading
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import tenacity

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.prompts.images import MAX_BYTES, BadImage, ImageRef, refer_to

READERS = 16
DOWNLOAD_TRIES = 3
DOWNLOAD_SECONDS = 30


class DownloadError(Exception):
    """A download failed. The message omits the URL, whose query may hold a token."""

    def __init__(self, cause: str, retryable: bool) -> None:
        super().__init__(cause)
        self.retryable = retryable


def plain_blocks(blocks: Sequence[Any]) -> list[dict[str, str]]:
    """Normalise content blocks to `{'type': 'text', 'text': …}` or the same with 'image'."""
    found = []
    for block in blocks:
        kind = block.get("type") if isinstance(block, Mapping) else None
        if isinstance(block, str) or kind == "text":
            found.append({"type": "text", "text": block["text"] or "" if kind else block})
        elif kind in ("image", "image_url"):
            # Arrow gives every block every key, with None for those that it lacked.
            where = next(filter(None, map(block.get, ("image_url", "image", "url", "path"))), "")
            where = where.get("url") or "" if isinstance(where, Mapping) else where
            if not isinstance(where, str | Path):
                raise ConfigError(f"an image is a path or a URL, not a {type(where).__name__}")
            found.append({"type": "image", "image": str(where)})
        else:
            raise ConfigError(f"only text and image blocks are supported, not {block!r:.80}")
    return found


def image_locations(messages: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    for message in messages:
        if isinstance(message["content"], list):
            yield from (block["image"] for block in message["content"] if block["type"] == "image")


def resolve_all(locations: Iterable[str]) -> dict[str, ImageRef | BadImage]:
    """Resolve each location to a reference or an error. Images are hashed, not kept in memory."""
    distinct = list(dict.fromkeys(locations))
    threads = ThreadPoolExecutor(READERS)
    try:
        return dict(zip(distinct, threads.map(_resolve, distinct), strict=True))
    finally:
        threads.shutdown(cancel_futures=True)


def _resolve(location: str) -> ImageRef | BadImage:
    try:
        if location.startswith("data:"):
            return refer_to("an image in a data URL", location)
        if location.lower().startswith(("http://", "https://")):
            name = f"the image {location.partition('?')[0]}"  # a query may hold a token
            return refer_to(name, _download(name, location))
        if location.startswith("file://"):
            location = unquote(urlsplit(location).path)
        # Path.expanduser would raise on a file called ~1.png.
        path = Path(os.path.expanduser(location)).absolute()  # noqa: PTH111
        return refer_to(f"the image {location:.300}", path)
    except BadImage as problem:
        return BadImage(str(problem))  # without the traceback, whose frames hold the content


_creating_folder = threading.Lock()


@functools.cache
def _download_folder() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="fastvllm-images-")


def _download(name: str, url: str) -> Path:
    with (
        _creating_folder
    ):  # two threads would each make a folder, and the spare one would be removed
        path = Path(_download_folder().name, uuid.uuid4().hex)
    try:
        content = _fetch(quote(url, safe=string.punctuation))
    except DownloadError as error:
        raise BadImage(f"{name} cannot be downloaded ({error})") from None
    path.write_bytes(content)
    return path


@functools.cache
def _system_certificates() -> ssl.SSLContext:
    return ssl.create_default_context()


@tenacity.retry(
    retry=tenacity.retry_if_exception(lambda error: getattr(error, "retryable", False)),
    stop=tenacity.stop_after_attempt(DOWNLOAD_TRIES),
    wait=tenacity.wait_incrementing(1, 1),
    reraise=True,
)
def _fetch(url: str) -> bytes:
    """Download a URL, stopping as soon as the content exceeds MAX_BYTES."""
    import httpx  # most runs download nothing, and should not pay for this import

    content = bytearray()
    try:
        with httpx.stream(
            "GET",
            url,
            headers={"Accept-Encoding": "identity"},  # decompression would get past the size limit
            timeout=DOWNLOAD_SECONDS,
            follow_redirects=True,
            verify=_system_certificates(),
        ) as response:
            if not response.is_success:
                status = response.status_code
                cause = f"HTTP Error {status}: {response.reason_phrase}"
                raise DownloadError(cause, retryable=status >= 500 or status == 429)
            for chunk in response.iter_raw():
                content += chunk
                if len(content) > MAX_BYTES:
                    break
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
        retryable = isinstance(error, httpx.TransportError)
        raise DownloadError(f"{type(error).__name__}: {error}", retryable) from None
    return bytes(content)
