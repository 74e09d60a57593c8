"""Checks that a checkpoint's files are present and complete, reading only their headers."""

import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

import msgspec
from safetensors import SafetensorError, safe_open

from opencompass_fastvllm.checkpoints import verl
from opencompass_fastvllm.checkpoints.fingerprint import ADAPTER_CONFIG, weight_files
from opencompass_fastvllm.checkpoints.tensors import missing_tensors

SHARD = re.compile(r"(.+)-\d+-of-(\d+)(\.\w+)")
ZIP_START, LFS_START = b"PK", b"version https://git-lfs"


def flaws(folder: Path) -> list[str]:
    """Return one description for each missing or damaged file or tensor."""
    if not folder.is_dir():  # one GGUF file
        return []
    if flaw := verl.unmerged_flaw(folder):
        return [flaw]
    found = [flaw for file in sorted(folder.glob("[!.]*.json")) for flaw in _json_flaws(file)]
    if not any((folder / name).exists() for name in ("config.json", ADAPTER_CONFIG)):
        found.append("config.json is missing")
    weights = weight_files(folder)
    # vLLM prefers safetensors, so a partial copy in another format does no harm.
    weights = [file for file in weights if file.suffix == ".safetensors"] or weights
    if not weights:
        return [*found, "it has no weight files"]
    missing = (name for name in _expected_shards(folder, weights) if not (folder / name).exists())
    found += [f"{name} is missing" for name in sorted(set(missing))]
    found += [f"{file.name} {flaw}" for file in weights if (flaw := _weights_flaw(file))]
    return found or [f"the tensor {name} is missing" for name in missing_tensors(folder)]


def _json_flaws(file: Path) -> Iterator[str]:
    if re.search(r"config\.json$|index\.json$|^tokenizer\.json$", file.name):
        try:
            if file.name == "tokenizer.json":  # it has megabytes, so check it and build nothing
                msgspec.json.decode(file.read_bytes(), type=msgspec.Raw)
            else:  # a config may hold Infinity, which only Python's parser takes
                json.loads(file.read_bytes())
        except (OSError, ValueError, msgspec.DecodeError):
            yield f"{file.name} is not valid JSON"


def _expected_shards(folder: Path, weights: list[Path]) -> Iterator[str]:
    for index in folder.glob(f"[!.]*{weights[0].suffix}.index.json"):
        try:
            yield from json.loads(index.read_bytes())["weight_map"].values()
            return
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            continue
    # A trainer writes the index last, but each shard's name says how many there will be.
    for shard in filter(None, (SHARD.fullmatch(file.name) for file in weights)):
        stem, count, suffix = shard.groups()
        first = 0 if (folder / f"{stem}-{0:05}-of-{count}{suffix}").exists() else 1
        yield from (f"{stem}-{n + first:05}-of-{count}{suffix}" for n in range(int(count)))


def _weights_flaw(file: Path) -> str | None:
    try:
        size = file.stat().st_size
        with file.open("rb") as handle:
            start = handle.read(len(LFS_START))
            if start == LFS_START:
                return "is a Git LFS pointer (run `git lfs pull`)"
            if file.suffix != ".safetensors":
                is_complete = size and (
                    not start.startswith(ZIP_START) or zipfile.is_zipfile(handle)
                )
                return None if is_complete else "is cut short"
        with safe_open(file, framework="numpy"):
            return None
    except OSError as error:
        return f"cannot be read ({error.strerror})"
    except SafetensorError as error:
        return f"is cut short or damaged ({error})"
