"""How vLLM lays out a model's layers in one card's KV cache."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from opencompass_fastvllm.footprint import Footprint, KVLayerGroup
from opencompass_fastvllm.planning.layers import Layer

# Kinds of layer whose counts are this close are padded to the larger, and not cut to the smaller.
NEAR_COUNTS = 1.5


@dataclass(frozen=True)
class Cache:
    token_bytes: float  # in every attention layer, which is the footprint's unit
    footprint: Footprint
    group_token_bytes: float  # a block is for one group of layers
    group_state_bytes: float

    @property
    def slides(self) -> bool:
        return any(keeper.window < math.inf for keeper in self.footprint.keepers)

    @property
    def growth_bytes(self) -> float:
        """What a token adds once the windows are full, or before that if all layers slide."""
        lasting = sum(it.share for it in self.footprint.keepers if it.window == math.inf)
        return self.token_bytes * (lasting or 1)

    @property
    def bounded_bytes(self) -> float:
        """The most that one sequence has in windows and states."""
        windows = (it.share * it.window for it in self.footprint.keepers if it.window < math.inf)
        return self.token_bytes * (sum(windows) + self.footprint.state)

    def block_bytes(self, block_tokens: int) -> float:
        return max(block_tokens * self.group_token_bytes, self.group_state_bytes)


def lay_out(layers: Sequence[Layer], cards: int, frees_windows: bool) -> Cache:
    """vLLM deals the layers of each kind into groups of one size, and pads the last group."""
    by_window: defaultdict[float, list[float]] = defaultdict(list)
    for layer in layers:
        if layer.head_bytes:
            window = layer.window if layer.window and frees_windows else math.inf
            by_window[window].append(layer.token_bytes(cards))
    states = [layer.state_bytes / cards for layer in layers if layer.state_bytes]
    counts = [len(kind) for kind in (*by_window.values(), states) if kind]
    size = max(counts) if max(counts) < NEAR_COUNTS * min(counts) else min(counts)

    def a_group(kind: list[float]) -> float:
        return sum(kind) * size / len(kind) if kind else 0

    def padded(kind: list[float]) -> float:
        return a_group(kind) * math.ceil(len(kind) / size)

    unit = sum(map(padded, by_window.values()))
    keepers = tuple(KVLayerGroup(padded(kind) / unit, window) for window, kind in by_window.items())
    footprint = Footprint(keepers, padded(states) / unit)
    return Cache(unit, footprint, max(map(a_group, by_window.values())), a_group(states))
