"""Finds prompts with a common prefix, which vLLM's prefix cache computes and stores once."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from opencompass_fastvllm.traces.repetition import common_length

LONG_PREFIX = 256


@dataclass(eq=False, slots=True)
class Prefix:
    tokens: int
    first_row: int


def shared_prefixes(prompts: Sequence["array[int]"]) -> list[Prefix | None]:
    """Return each prompt's prefix group, or None if it shares less than half of its tokens."""
    groups: list[Prefix | None] = [None] * len(prompts)
    long_rows = (row for row, prompt in enumerate(prompts) if len(prompt) >= LONG_PREFIX)
    for before, row in pairwise(sorted(long_rows, key=prompts.__getitem__)):
        common = common_length(prompts[before], prompts[row])
        if common >= max(LONG_PREFIX, len(prompts[row]) // 2):
            group = groups[row] = groups[before] = groups[before] or Prefix(common, before)
            group.tokens = min(group.tokens, common)
            group.first_row = min(group.first_row, row)
    return groups
