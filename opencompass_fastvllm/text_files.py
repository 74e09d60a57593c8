"""Open the text files that users give us, in whichever encoding their program saved them."""

import io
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
    # Formulas and rare characters look like noise to the library. So no reading is ruled out for
    # its noise, and noise never counts against a file that is valid Unicode.
    readings = from_bytes(
        content, steps=16, threshold=100, cp_isolation=ENCODINGS, preemptive_behaviour=False
    )
    best = min(readings, key=lambda reading: "utf" not in reading.encoding, default=None)
    if best is None:
        raise ConfigError(f"{path} is not text in UTF-8, UTF-16, GBK or cp1252. Save it as UTF-8.")
    return io.TextIOWrapper(io.BytesIO(content), best.encoding)


def encodable(text: str) -> str:
    """Replace any half of a surrogate pair, which JSON can hold and tokenizers refuse."""
    return text.encode(errors="replace").decode()
