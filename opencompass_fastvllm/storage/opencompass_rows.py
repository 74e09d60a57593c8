"""Rows that unmodified OpenCompass left behind. It records no settings, so they are unverified."""

import json
import logging
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from opencompass_fastvllm.digests import digest_json
from opencompass_fastvllm.storage.run_folder import Placement

log = logging.getLogger(__name__)


class OpenCompassRows:
    """Hands out earlier outputs by prompt, each once, so that repeats stay different samples."""

    def __init__(self, placement: Placement) -> None:
        self._by_prompt: dict[str, deque[str]] = defaultdict(deque)
        for path in _files(placement):
            others = 0
            for row in _opencompass_rows(path):
                if isinstance(row.get("prediction"), str):
                    self._by_prompt[_key(row.get("origin_prompt"))].append(row["prediction"])
                else:
                    others += 1
            if others:
                log.warning(
                    "%d rows in %s are not single outputs, and so are made again.", others, path
                )

    def take(self, prompt: Any) -> str | None:
        texts = self._by_prompt.get(_key(prompt)) if self._by_prompt else None
        return texts.popleft() if texts else None


def nothing_to_resume(placement: Placement) -> bool:
    earlier = [*placement.folder.glob("*.jsonl"), *placement.predictions.parent.glob("*.json*")]
    return not earlier


def count_opencompass_rows(predictions: Path) -> int:
    return sum(1 for _ in _opencompass_rows(predictions)) if predictions.exists() else 0


def _files(placement: Placement) -> Iterator[Path]:
    # A shard takes only its own checkpoint: the other shards would take the same rows.
    part = r"(?:_\d+)?" if placement.first_row is None else ""
    name = f"({re.escape(placement.predictions.stem)}{part})"
    pattern = re.compile(rf"{name}\.json|tmp_{name}\.jsonl?")
    others = {Path(abbr).name for abbr in placement.configured_abbrs() if abbr != placement.name}
    for path in sorted(placement.predictions.parent.glob("*.json*")):
        found = pattern.fullmatch(path.name)
        if found and path != placement.predictions and (found[1] or found[2]) not in others:
            yield path


def _opencompass_rows(path: Path) -> Iterator[dict[str, Any]]:
    data, is_checkpoint = path.read_bytes(), path.suffix == ".jsonl"
    for piece in filter(bytes.strip, data.split(b"\n") if is_checkpoint else [data]):
        try:
            rows = [json.loads(piece)] if is_checkpoint else list(json.loads(piece).values())
        except (ValueError, AttributeError):
            log.warning("Part of %s is damaged, and is not used.", path)
            continue
        # Rows of ours are in the journal, which knows what made them.
        yield from (row for row in rows if isinstance(row, dict) and "finish_reason" not in row)


def _key(prompt: Any) -> str:
    """Digest a prompt alike whether or not the template parser has renamed its roles."""
    if isinstance(prompt, list):
        prompt = [
            (turn.get("role") in ("BOT", "assistant"), turn.get("prompt", turn.get("content")))
            if isinstance(turn, dict)
            else turn
            for turn in prompt
        ]
    return digest_json(prompt)
