"""Resolves a model's name to files, in a local folder or on Hugging Face or ModelScope."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from opencompass_fastvllm.errors import ConfigError

WEIGHT_SUFFIXES = {".bin", ".gguf", ".pt", ".pth", ".safetensors"}
# Copies of the weights in other formats, which need not be downloaded.
OTHER_FORMATS = ["*.gguf", "*.h5", "*.msgpack", "*.onnx", "*.onnx_data", "*.pth"]


def uses_modelscope() -> bool:
    return _is_on("VLLM_USE_MODELSCOPE")  # some versions of vLLM take only "true"


def is_offline() -> bool:
    return _is_on("HF_HUB_OFFLINE")


def is_local(name: str) -> bool:
    path = Path(name).expanduser()
    return path.exists() or path.is_absolute() or name.startswith(".")


def resolve(name: str, revision: str | None = None, weights: bool = True) -> str:
    """Return the name or path to give transformers and vLLM, downloading from ModelScope if set.

    They download from Hugging Face by themselves.
    """
    if is_local(name):
        return str(Path(name).expanduser()) if name.startswith("~") else name
    if not uses_modelscope():
        return name
    unwanted = OTHER_FORMATS if weights else [f"*{suffix}" for suffix in sorted(WEIGHT_SUFFIXES)]
    return _from_modelscope(name, revision, ignore_patterns=tuple(unwanted))


def locate(name: str, revision: str | None = None, marker: str = "config.json") -> Path:
    """Return the model's local folder. For a hub name, only the file `marker` is downloaded."""
    path = Path(name).expanduser()
    if not is_local(name):
        fetch = _marker_from_modelscope if uses_modelscope() else _marker_from_hugging_face
        path = fetch(name, revision, marker)
    if not path.exists():
        raise ConfigError(f"{name} does not exist. Give a model's folder or its hub name.")
    if path.is_dir() and not (path / marker).exists():
        raise ConfigError(f"{name} holds no {marker}. Name the folder that does.")
    return path


def _marker_from_hugging_face(name: str, revision: str | None, marker: str) -> Path:
    from huggingface_hub import constants, hf_hub_download

    try:
        return Path(hf_hub_download(name, marker, revision=revision)).parent
    except Exception as error:
        other_fixes = ", set HF_ENDPOINT to a mirror, set VLLM_USE_MODELSCOPE=1"
        raise _download_error(name, marker, constants.ENDPOINT, error, other_fixes) from error


def _marker_from_modelscope(name: str, revision: str | None, marker: str) -> Path:
    return Path(_from_modelscope(name, revision, allow_patterns=(marker,)))


@functools.cache
def _from_modelscope(name: str, revision: str | None, **patterns: tuple[str, ...]) -> str:
    try:
        from modelscope.hub.snapshot_download import snapshot_download
    except ImportError as error:
        raise ConfigError(
            f"VLLM_USE_MODELSCOPE is set, but modelscope cannot be imported ({error}). "
            "Run `pip install modelscope`."
        ) from None
    options: dict[str, Any] = {kind: list(values) for kind, values in patterns.items()}
    try:
        return str(snapshot_download(name, revision, local_files_only=is_offline(), **options))
    except Exception as error:
        raise _download_error(name, "files", "ModelScope", error, "") from error


def _download_error(
    name: str, what: str, hub: str, error: Exception, other_fixes: str
) -> ConfigError:
    if is_offline():
        return ConfigError(
            f"{name!r} is not a local folder, HF_HUB_OFFLINE is set, and its {what} cannot be "
            "found in the cache. Download the model first, or give its folder."
        )
    cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
    return ConfigError(
        f"{name!r} is not a local folder, and {hub} did not give its {what} ({cause}). Check the "
        f"name{other_fixes}, or download the model and give its folder."
    )


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() in ("1", "on", "true", "yes")


@contextmanager
def signed_in(token: object) -> Iterator[None]:
    """Set HF_TOKEN temporarily, since transformers and vLLM read it to download a tokenizer."""
    if not isinstance(token, str):
        yield
        return
    previous = os.environ.get("HF_TOKEN")
    os.environ["HF_TOKEN"] = token
    try:
        yield
    finally:
        os.environ.pop("HF_TOKEN", None)
        if previous is not None:
            os.environ["HF_TOKEN"] = previous
