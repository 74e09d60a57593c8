"""Caches this GPU's timings and self-test results, so that the next engine starts sooner."""

import functools
import json
import time
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from opencompass_fastvllm.digests import digest_json
from opencompass_fastvllm.files import write_json
from opencompass_fastvllm.replicas import caches

DAY_SECONDS = 24 * 3600
# Noise only adds time. So this many engine starts each time every candidate, and the shortest
# time counts. After a week the timing starts again.
STARTS_THAT_TIME = 3
TIMINGS_LAST_SECONDS = 7 * DAY_SECONDS

Timings = dict[str, float]


def folder() -> Path:
    return caches.root() / caches.OURS


def file_for(kind: str, gpu: str, *facts: object) -> Path:
    """Return the cache file for these facts, this GPU, and this version of the software."""
    return folder() / f"{kind}-{digest_json([gpu, _software(), facts])}.json"


@functools.cache
def _software() -> str:
    package = Path(__file__).parents[1]
    files = [*package.glob("engine/**/*.py"), *package.glob("fidelity/*.py")]
    ours = [file.read_text("utf-8") for file in sorted([*files, package / "traces/drafting.py"])]
    return digest_json([version("torch"), version("triton"), ours])


def load(file: Path, seconds: float = float("inf")) -> Any:
    """Return the file's value if it was saved within that many seconds, or else None."""
    try:
        is_fresh = time.time() - file.stat().st_mtime < seconds
        return json.loads(file.read_bytes()) if is_fresh else None
    except (OSError, ValueError):
        return None


def save(file: Path, value: object) -> None:
    write_json(file, value)


@functools.cache
def _before_this_start(file: Path) -> tuple[int, Timings]:
    """Read the file only once, so that an engine that times twice counts as one start."""
    starts, timings = load(file, TIMINGS_LAST_SECONDS) or (0, {})
    return starts, timings


def settled_timings(file: Path) -> Timings | None:
    """Return the shortest times, or None until enough starts have measured them."""
    starts, timings = _before_this_start(file)
    return timings if starts >= STARTS_THAT_TIME else None


def add_timings(file: Path, measured: Mapping[str, float]) -> Timings:
    """Save this start's times, and return the shortest that any start has seen for each."""
    starts, earlier = _before_this_start(file)
    least = {name: min(ms, earlier.get(name, ms)) for name, ms in measured.items()}
    save(file, [starts + 1, least])
    return least


def least_times(file: Path, measure: Callable[[], Timings]) -> Timings:
    return settled_timings(file) or add_timings(file, measure())
