"""Timings that an engine took on this card, kept so that the next one starts sooner."""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from opencompass_fastvllm.digests import digest_json
from opencompass_fastvllm.files import write_json
from opencompass_fastvllm.replicas import caches


def folder() -> Path:
    return caches.root() / caches.OURS


def file_for(kind: str, *facts: object) -> Path:
    """Another card, library or kernel of ours is timed afresh."""
    ours = [file.read_text("utf-8") for file in sorted(Path(__file__).parent.glob("*/kernel*.py"))]
    setup = [torch.cuda.get_device_name(), torch.__version__, version("triton"), ours]
    return folder() / f"{kind}-{digest_json([setup, facts])}.json"


def recall(file: Path) -> Any:
    return json.loads(file.read_bytes()) if file.exists() else None


def keep(file: Path, value: object) -> None:
    write_json(file, value)
