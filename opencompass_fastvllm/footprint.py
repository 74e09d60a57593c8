"""How much of a KV cache one sequence holds, by its length.

The unit is a token that every attention layer keeps. So where all layers keep all tokens, a
sequence's footprint is its length.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple


class KVLayerGroup(NamedTuple):
    """Layers that keep tokens in the same way."""

    share: float  # of the unit
    window: float = math.inf
    block: int = 1  # they take memory for this many tokens at a time


@dataclass(frozen=True)
class Footprint:
    keepers: tuple[KVLayerGroup, ...] = (KVLayerGroup(1),)
    state: float = 0  # linear attention's, which is the same at any length
    shared: float = 1  # what a token saves by being in a prefix that another sequence holds

    def at(self, length: int) -> int:
        held = self.state
        for share, window, block in self.keepers:
            held += share * block * -(-min(length, window) // block)
        return round(held)

    def while_growing(self, prompt: float, output: float) -> float:
        """The mean over an output's steps, leaving out part-filled blocks."""
        held = self.state
        for share, window, _ in self.keepers:
            rise = min(output, max(0, window - prompt))
            risen = rise * (1 - rise / (2 * output)) if rise else 0
            held += share * (min(prompt, window) + risen)
        return held

    def longest_within(self, room: float, in_flight: int) -> float:
        """vLLM starts only if one sequence fits with the steps in flight added to each window."""
        room -= self.state
        growth = sum(keeper.share for keeper in self.keepers)
        for share, window, _ in sorted(self.keepers, key=lambda keeper: keeper.window):
            if room <= growth * (window + in_flight):
                return max(0, room / growth)
            room -= share * (window + in_flight)
            growth -= share
        return math.inf
