"""Compile caches. Every replica is rank 0, so they would all write the same files at once."""

import contextlib
import os
from pathlib import Path

ROOT = "VLLM_CACHE_ROOT"
OURS = "fastvllm"
# These are written atomically, and vLLM shares them between its own ranks.
SAFE_TO_SHARE = (OURS, "modelinfos", "torch_compile_cache/torch_aot_compile")


def root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "vllm")
    return Path(os.environ.get(ROOT, default)).expanduser().absolute()


def own_root(number: int) -> Path:
    return root() / f"replica-{number}"


def link_shared_parts(own: Path) -> None:
    """What any replica or stock has compiled then serves them all."""
    for part in SAFE_TO_SHARE:
        link, shared = own / part, own.parent / part
        with contextlib.suppress(OSError):  # linked already, or a file system without links
            shared.mkdir(parents=True, exist_ok=True)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(os.path.relpath(shared, link.parent))
