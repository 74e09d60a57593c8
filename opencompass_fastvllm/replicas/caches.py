"""Gives each replica its own vLLM cache folder.

Every replica is rank 0, so with one folder they would all write the same files at once.
"""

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
    """Link the caches that are safe to share, so that any vLLM process's compilation is reused."""
    for part in SAFE_TO_SHARE:
        link, shared = own / part, own.parent / part
        with contextlib.suppress(OSError):  # linked already, or a file system without links
            shared.mkdir(parents=True, exist_ok=True)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(os.path.relpath(shared, link.parent))
