"""Open the text files that users give us, in whichever encoding their program saved them."""

import io
import re
from pathlib import Path
from typing import TextIO

from charset_normalizer import from_bytes

from opencompass_fastvllm.errors import ConfigError

# With every encoding allowed, the library reads short Chinese files as Korean or Cyrillic.
ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp1252"]
# Excel reads a CSV in the machine's own code page unless it starts with a byte-order mark.
EXCEL_ENCODING = "utf-8-sig"
BYTE_ORDER_MARK = "\ufeff"


def open_text(path: Path) -> TextIO:
    """Return the file's text as a stream. Its lines may still start with `BYTE_ORDER_MARK`."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    # Chinese takes two bytes for a character. Without this, "20°C" in cp1252 reads as GBK.
    has_pairs = re.search(rb"[\x80-\xff]{2}", content)
    allowed = [name for name in ENCODINGS if has_pairs or name != "gb18030"]
    # Formulas and rare characters look like noise to the library. So no reading is ruled out for
    # its noise, and noise never counts against a file that is valid Unicode.
    readings = from_bytes(
        content, steps=16, threshold=100, cp_isolation=allowed, preemptive_behaviour=False
    )
    best = min(readings, key=lambda reading: "utf" not in reading.encoding, default=None)
    if best is None:
        raise ConfigError(f"{path} is not text in UTF-8, UTF-16, GBK or cp1252. Save it as UTF-8.")
    if "utf" not in best.encoding:
        _refuse_damaged_utf_8(path, content)
    return io.TextIOWrapper(io.BytesIO(content), best.encoding)


def _refuse_damaged_utf_8(path: Path, content: bytes) -> None:
    """Raise if much of the file is UTF-8, which any other encoding would garble."""
    text = content.decode(errors="replace")
    damaged = text.count("\ufffd")
    intact = len(text) - len(text.encode("ascii", "ignore")) - damaged
    # Some of a GBK file is valid UTF-8 by chance, but not most, and not six Chinese in a row.
    if intact >= damaged > 0 or re.search("[\u4e00-\u9fff]{6}", text):
        line = text.count("\n", 0, text.find("\ufffd")) + 1
        raise ConfigError(
            f"{path}:{line} has a byte that is not UTF-8, though other text in the file is. Type "
            "that line again, and save the file as UTF-8."
        )


def text_or_file(given: str) -> str:
    """Return a flag's text, or that of its `@FILE` without an editor's last line break."""
    if not given.startswith("@"):
        return given
    text = open_text(Path(given[1:]).expanduser()).read().removeprefix(BYTE_ORDER_MARK)
    if not text.strip():
        raise ConfigError(f"{given[1:]} is empty. Write the prompt into it.")
    return text.removesuffix("\n")


def encodable(text: str) -> str:
    """Replace any half of a surrogate pair, which JSON can hold and tokenizers refuse."""
    return text.encode(errors="replace").decode()
