"""Which checkpoints a glob names, what each is called, and whether it is ready."""

import glob
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Literal

from opencompass_fastvllm.checkpoints import integrity
from opencompass_fastvllm.digests import digest_json
from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.results.paired import Means
from opencompass_fastvllm.results.scores import Score

WILDCARD = re.compile(r"[*?[]")
NUMBER = re.compile(r"(\d+(?:\.\d+)?)(k(?![a-z]))?", re.IGNORECASE)
STEP = re.compile(rf"(?:step|checkpoint|ckpt|iter)\D{{0,2}}{NUMBER.pattern}", re.IGNORECASE)
CHANGING = "its files are changing"
QUIET_SECONDS = 2.0
# Longer, since a trainer that is at work may pause between the weights and the tokenizer.
WATCH_SECONDS = 30.0


@dataclass
class Checkpoint:
    name: str
    folder: Path
    status: Literal["waiting", "scored", "incomplete", "failed"] = "waiting"
    note: str = ""
    scores: list[Score] = field(default_factory=list)
    means: dict[str, Means] = field(default_factory=dict)  # by the name of a score
    step: float | None = None


def in_step_order(checkpoints: list[Checkpoint]) -> list[Checkpoint]:
    """Gives each its step: the last number that varies, which in `m-500-bf16` is not 16."""
    numbers = [_numbers(STEP, it.name) or _numbers(NUMBER, it.name) for it in checkpoints]
    for checkpoint, own in zip(checkpoints, numbers, strict=True):
        columns = zip(*(other for other in numbers if len(other) == len(own)), strict=True)
        varying = [it for it, column in zip(own, columns, strict=True) if len(set(column)) > 1]
        checkpoint.step = (varying or own)[-1] if own else None
    return sorted(
        checkpoints,
        key=lambda it: (it.step is None, it.step or 0, _numbers(NUMBER, it.name), it.name),
    )


def _numbers(pattern: re.Pattern[str], name: str) -> list[float]:
    values = (Decimal(digits) * (1000 if k else 1) for digits, k in pattern.findall(name))
    return [int(value) if value == int(value) else float(value) for value in values]


def find_checkpoints(pattern: str) -> list[Checkpoint]:
    if not (found := _look(pattern, QUIET_SECONDS)):
        raise ConfigError(f"--checkpoints {pattern!r} matches no folder. Check the path.")
    return found


def as_they_appear(pattern: str) -> Iterator[list[Checkpoint]]:
    """All of them, each time that another is complete, or rests incomplete. It never ends."""
    seen: set[tuple[str, frozenset[object]]] = set()
    while True:
        found = _look(pattern, WATCH_SECONDS)
        resting = {
            (it.name, frozenset[object]([it.note] if it.note else _listing(it.folder)))
            for it in found
            if it.note != CHANGING
        }
        if news := resting - seen:
            seen |= news
            yield found
        else:
            time.sleep(WATCH_SECONDS)


def _look(pattern: str, quiet_seconds: float) -> list[Checkpoint]:
    whole, varying = _parse(pattern)
    folders = [Path(it) for it in glob.glob(str(whole)) if Path(it).is_dir()]  # noqa: PTH207
    found = [Checkpoint("_".join(it.parts[varying]), it.absolute()) for it in folders]
    named: dict[str, Path] = {}
    for it in found:
        if (other := named.setdefault(it.name, it.folder)) != it.folder:
            raise ConfigError(f"{other} and {it.folder} would both be {it.name}. Rename one.")
    listings = [_listing(it.folder) for it in found]
    newest = max((changed for listing in listings for _, _, changed in listing), default=0)
    if time.time() - newest < 60:
        time.sleep(quiet_seconds)
    for checkpoint, listing in zip(found, listings, strict=True):
        if _listing(checkpoint.folder) != listing:
            checkpoint.status, checkpoint.note = "incomplete", CHANGING
        elif flaws := integrity.flaws(checkpoint.folder):
            checkpoint.status, checkpoint.note = "incomplete", "; ".join(flaws[:3])
    return in_step_order(found)


def sweep_name(pattern: str) -> str:
    """Many training runs have a folder called `checkpoints`, so its whole path counts."""
    whole, varying = _parse(pattern)
    home = Path(*whole.parts[: varying.start]).resolve()
    return f"{home.name}-{digest_json(str(home)):.6}"


def _parse(pattern: str) -> tuple[Path, slice]:
    """The parts from the first wildcard to the last name a checkpoint, whatever else matches."""
    whole = Path(os.path.normpath(Path(pattern).expanduser()))
    places = [place for place, part in enumerate(whole.parts) if WILDCARD.search(part)]
    places = places or [len(whole.parts) - 1]
    return whole, slice(places[0], places[-1] + 1)


def _listing(folder: Path) -> set[tuple[str, int, float]]:
    try:
        stats = {file.name: file.stat() for file in folder.iterdir() if file.is_file()}
    except OSError:  # a trainer is pruning it
        return set()
    return {(name, stat.st_size, stat.st_mtime) for name, stat in stats.items()}
