"""Fingerprints a model's weights and tokenizer, to detect that they have changed."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from opencompass_fastvllm.checkpoints.hubs import WEIGHT_SUFFIXES, is_local, locate

DEFINING_FILES = {
    "adapter_config.json", "config.json", "generation_config.json", "preprocessor_config.json",
    "tokenizer.json",
}  # fmt: skip
# A trainer leaves these beside the weights, and prunes them later.
TRAINER_STATE = ("optimizer", "rng_state", "scaler", "scheduler", "training_args")
ADAPTER_CONFIG = "adapter_config.json"
TOKENIZER_FILES = (
    "chat_template*",
    "merges.txt",
    "special_tokens_map.json",
    "tekken.json",
    "tokenizer*",
    "vocab*",
)
PROBE_BYTES = 1 << 16


def fingerprint(
    name: str, revision: str | None = None, marker: str = "config.json", timed: bool = True
) -> str:
    """Return a fingerprint of the weights, without reading them all.

    docs/resume.md has the rule.
    """
    path = locate(name, revision, marker)
    if not is_local(name):
        return f"{name}@{path.name}"  # the hub's cache names each folder after its commit
    hasher = hashlib.blake2b(digest_size=8)
    for file in sorted(path.iterdir()) if path.is_dir() else [path]:
        if file.name in DEFINING_FILES:
            hasher.update(file.name.encode() + file.read_bytes())
        elif _holds_weights(file):
            hasher.update(_probe(file, timed))
    return hasher.hexdigest()


def tokenizer_fingerprint(name: str) -> str:
    folder = Path(name).expanduser()
    files = {file for pattern in TOKENIZER_FILES for file in folder.glob(pattern) if file.is_file()}
    return content_digest(sorted(files)) if is_local(name) else name


def content_digest(files: Iterable[Path]) -> str:
    hasher = hashlib.blake2b(digest_size=8)
    for file in files:
        with file.open("rb") as handle:
            while block := handle.read(1 << 20):
                hasher.update(block)
    return hasher.hexdigest()


def weight_files(folder: Path) -> list[Path]:
    return sorted(filter(_holds_weights, folder.iterdir()))


def _holds_weights(file: Path) -> bool:
    return file.suffix in WEIGHT_SUFFIXES and not file.name.startswith((".", *TRAINER_STATE))


def _probe(file: Path, timed: bool) -> bytes:
    with file.open("rb") as handle:
        stat = os.fstat(handle.fileno())
        places = (0, stat.st_size // 2, max(0, stat.st_size - PROBE_BYTES))
        content = b"".join(os.pread(handle.fileno(), PROBE_BYTES, place) for place in places)
    return f"{file.name} {stat.st_size} {stat.st_mtime_ns if timed else 0}".encode() + content
