"""Models how much KV cache one sequence takes at a given length.

The unit is one token stored in every attention layer. With full attention in all layers, a
sequence's footprint therefore equals its length.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple


class KVLayerGroup(NamedTuple):
    """Attention layers with the same sliding window and block size."""

    share: float  # this group's fraction of one token's KV cache
    window: float = math.inf
    block: int = 1  # memory is allocated for this many tokens at a time


@dataclass(frozen=True)
class Footprint:
    layer_groups: tuple[KVLayerGroup, ...] = (KVLayerGroup(1),)
    state: float = 0  # the state of linear attention layers, the same at any length
    shared: float = 1  # the fraction of a token's cache that prefix caching shares

    def at(self, length: int) -> int:
        held = self.state
        for share, window, block in self.layer_groups:
            held += share * block * -(-min(length, window) // block)
        return round(held)

    def while_growing(self, prompt: float, output: float) -> float:
        """Return the mean footprint while an output is generated, ignoring partly filled blocks."""
        held = self.state
        for share, window, _ in self.layer_groups:
            rise = min(output, max(0, window - prompt))
            risen = rise * (1 - rise / (2 * output)) if rise else 0
            held += share * (min(prompt, window) + risen)
        return held

    def longest_within(self, room: float, in_flight: int) -> float:
        """Return the longest sequence with which vLLM will start in a cache of size `room`.

        vLLM adds the tokens in flight to each sliding window when it checks this.
        """
        room -= self.state
        growth = sum(group.share for group in self.layer_groups)
        for share, window, _ in sorted(self.layer_groups, key=lambda group: group.window):
            if room <= growth * (window + in_flight):
                return max(0, room / growth)
            room -= share * (window + in_flight)
            growth -= share
        return math.inf
