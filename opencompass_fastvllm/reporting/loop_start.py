"""Finds where an output's closing loop began. The guard only knows where it noticed one."""

import re

import numpy as np

from opencompass_fastvllm.results.samples import ScoredSample
from opencompass_fastvllm.traces import repetition

# All in characters, so that no tokenizer is needed.
RUN = 32
LAST_STRETCH = 12_000  # longer than the longest period that the guard sees
SHORTEST_UNNOTICED = 4_000
# A character that is new outweighs this many that repeat.
NEW_WEIGHT = 4
NEARBY = 120
LINE_START = re.compile(r"^\S", re.MULTILINE)
WORD_START = re.compile(r"(?<!\S)\S")


def loop_start(sample: ScoredSample) -> int | None:
    """The place in the output, for one that was cut while it repeated itself."""
    if sample.finish_reason not in ("loop", "length", "budget", None):
        return None
    # A forced answer follows the loop.
    for text in (sample.output, sample.output[: sample.answer_start or 0]):
        shortest = 3 * RUN
        if sample.finish_reason != "loop":
            shortest = max(10 * RUN, min(SHORTEST_UNNOTICED, len(text) // 2))
        if len(text) >= shortest and len(text) - (start := _repeating_from(text)) >= shortest:
            return _at_a_break(text, start)
    return None


def _repeating_from(text: str) -> int:
    """Where the ending starts that is made most purely of what is said over and over at the end."""
    characters = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), dtype=np.uint32)
    runs = repetition.widen(characters, 1, RUN)
    looping = repetition.said_thrice(runs, len(runs)) & np.isin(runs, runs[-LAST_STRETCH:])
    repeated = np.convolve(looping, np.ones(RUN)) > 0
    gains = np.cumsum(np.where(repeated, 1, -NEW_WEIGHT)[::-1])
    return len(text) - 1 - int(gains.argmax()) if gains.max() > 0 else len(text)


def _at_a_break(text: str, start: int) -> int:
    """The last words before a loop often match its own, and a mark in mid-word reads badly."""
    found = (it.search(text, start, start + NEARBY) for it in (LINE_START, WORD_START))
    return next((match.start() for match in found if match), start)
