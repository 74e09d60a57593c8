"""Image references, which identify an image by its digest and read it only when it is needed."""

import base64
import hashlib
import io
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.request import urlopen

from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

MAX_BYTES = 64 << 20
MAX_PIXELS = 64_000_000


class BadImage(Exception):
    """An image cannot be used. Only its own row fails.

    The message is part of that row's prompt digest, so rewording one makes stored runs look
    changed.
    """


@dataclass(frozen=True, slots=True)
class ImageRef:
    name: str  # for messages
    source: Path | str | bytes  # a file, a data URL, or the content itself
    digest: str

    def read(self) -> bytes:
        content = _read(self.name, self.source)
        if _digest(content) != self.digest:
            raise BadImage(f"{self.name} changed during the run")
        return content

    def inlined(self) -> "ImageRef":
        """Return a copy that holds the content, for a replica on another machine."""
        return replace(self, source=self.read())

    def decode(self) -> Image.Image:
        return decode(self.name, self.read())

    def data_url(self) -> str:
        content = self.read()
        decode(self.name, content)  # fail here, since a server's error would not name the image
        kind = _open(self.name, content).get_format_mimetype() or "image/png"
        return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def refer_to(name: str, source: Path | str) -> ImageRef:
    """Check and hash the image in a file or a data URL, and return a reference to it."""
    content = _read(name, source)
    _open(name, content)
    return ImageRef(name, source, _digest(content))


def decode(name: str, content: bytes) -> Image.Image:
    """Decode to RGB as vLLM's server does: apply EXIF rotation, and put transparency on white."""
    try:
        image = ImageOps.exif_transpose(_open(name, content))
        if not image.has_transparency_data:
            return image.convert("RGB")
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    except BadImage:
        raise
    except Exception as error:  # damaged metadata can make Pillow raise anything
        raise BadImage(f"{name} is corrupt ({error})") from None


def _open(name: str, content: bytes) -> ImageFile.ImageFile:
    too_large = BadImage(f"{name} has more than {MAX_PIXELS:,} pixels")
    try:
        image = Image.open(io.BytesIO(content))
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise BadImage(f"{name} is not an image") from None
    except Exception as error:
        raise BadImage(f"{name} is corrupt ({error})") from None
    if image.width * image.height > MAX_PIXELS:
        raise too_large
    return image


def _read(name: str, source: Path | str | bytes) -> bytes:
    try:
        if isinstance(source, Path):
            with source.open("rb") as file:
                content = file.read(min(source.stat().st_size, MAX_BYTES) + 1)
        elif isinstance(source, str):
            if not source.startswith("data:"):  # urlopen would fetch any other URL
                raise ValueError("it is not a data URL")
            with urlopen(source) as response:
                content = response.read()
        else:
            content = source
    except (OSError, ValueError) as error:
        raise BadImage(f"{name} cannot be read ({getattr(error, 'strerror', error)})") from None
    if len(content) > MAX_BYTES:
        raise BadImage(f"{name} is larger than {MAX_BYTES >> 20} MiB")
    return content


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
