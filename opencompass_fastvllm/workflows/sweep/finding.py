"""Finds the checkpoints that a glob matches, names them, and checks that they are complete."""

import glob
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Literal

from opencompass_fastvllm.checkpoints import integrity, verl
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
    step_is_guess: bool = False  # its name has several numbers, and none varies yet


def in_step_order(checkpoints: list[Checkpoint]) -> list[Checkpoint]:
    """Set each step and sort by it. It is the last number that varies: 500 in `m-500-bf16`."""
    numbers = [
        _numbers(STEP, checkpoint.name) or _numbers(NUMBER, checkpoint.name)
        for checkpoint in checkpoints
    ]
    for checkpoint, own in zip(checkpoints, numbers, strict=True):
        columns = zip(*(other for other in numbers if len(other) == len(own)), strict=True)
        varying = [
            number for number, column in zip(own, columns, strict=True) if len(set(column)) > 1
        ]
        checkpoint.step = (varying or own)[-1] if own else None
        checkpoint.step_is_guess = len(own) > 1 and not varying
    return sorted(
        checkpoints,
        key=lambda checkpoint: (
            checkpoint.step is None,
            checkpoint.step or 0,
            _numbers(NUMBER, checkpoint.name),
            checkpoint.name,
        ),
    )


def _numbers(pattern: re.Pattern[str], name: str) -> list[float]:
    values = (Decimal(digits) * (1000 if k else 1) for digits, k in pattern.findall(name))
    return [int(value) if value == int(value) else float(value) for value in values]


def find_checkpoints(pattern: str) -> list[Checkpoint]:
    if not (found := _scan(pattern, QUIET_SECONDS)):
        raise ConfigError(f"--checkpoints {pattern!r} matches no folder. Check the path.")
    return found


def as_they_appear(pattern: str) -> Iterator[list[Checkpoint]]:
    """Yield all checkpoints, for ever, each time that the files of another stop changing."""
    seen: set[tuple[str, frozenset[object]]] = set()
    while True:
        found = _scan(pattern, WATCH_SECONDS)
        resting = {
            (
                checkpoint.name,
                frozenset[object](
                    [checkpoint.note] if checkpoint.note else _listing(checkpoint.folder)
                ),
            )
            for checkpoint in found
            if checkpoint.note != CHANGING
        }
        if news := resting - seen:
            seen |= news
            yield found
        else:
            time.sleep(WATCH_SECONDS)


def _scan(pattern: str, quiet_seconds: float) -> list[Checkpoint]:
    whole, varying = _parse(pattern)
    folders = [Path(path) for path in glob.glob(str(whole)) if Path(path).is_dir()]  # noqa: PTH207
    found = [
        Checkpoint("_".join(folder.parts[varying]), verl.loadable_part(folder.absolute()))
        for folder in folders
    ]
    named: dict[str, Path] = {}
    for checkpoint in found:
        if (other := named.setdefault(checkpoint.name, checkpoint.folder)) != checkpoint.folder:
            raise ConfigError(
                f"{other} and {checkpoint.folder} would both be {checkpoint.name}. Rename one."
            )
    listings = [_listing(checkpoint.folder) for checkpoint in found]
    newest = max((changed for listing in listings for _, _, changed in listing), default=0)
    if time.time() - newest < 60:
        time.sleep(quiet_seconds)
    for checkpoint, listing in zip(found, listings, strict=True):
        if _listing(checkpoint.folder) != listing:
            checkpoint.status, checkpoint.note = "incomplete", CHANGING
        elif flaws := integrity.flaws(checkpoint.folder):
            checkpoint.status, checkpoint.note = "incomplete", "; ".join(flaws[:3])
    return in_step_order(found)


def split_glob(pattern: str) -> tuple[str, str]:
    """Return a name for the folder above the glob's first wildcard, and the rest of the glob."""
    whole, varying = _parse(pattern)
    # Many training runs have a folder called `checkpoints`, so its whole path counts.
    home = Path(*whole.parts[: varying.start]).resolve()
    return f"{home.name}-{digest_json(str(home)):.6}", str(Path(*whole.parts[varying.start :]))


def _parse(pattern: str) -> tuple[Path, slice]:
    """Return the glob, and its parts from the first wildcard to the last: a checkpoint's name."""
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
