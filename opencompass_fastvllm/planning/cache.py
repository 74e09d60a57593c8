"""How vLLM lays out a model's layers in one GPU's KV cache."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from opencompass_fastvllm.footprint import Footprint, KVLayerGroup
from opencompass_fastvllm.planning.layers import Layer

# If the counts of two kinds of layer are within this ratio, vLLM groups by the larger count.
NEAR_COUNTS = 1.5


@dataclass(frozen=True)
class Cache:
    token_bytes: float  # one token in all attention layers: the unit of a footprint
    footprint: Footprint
    group_token_bytes: float  # one token in one group of layers; a block belongs to one group
    group_state_bytes: float

    @property
    def has_sliding_window(self) -> bool:
        return any(group.window < math.inf for group in self.footprint.layer_groups)

    @property
    def growth_bytes(self) -> float:
        """The bytes that a token adds in full-attention layers, or in all if every layer slides."""
        full_attention_share = sum(
            group.share for group in self.footprint.layer_groups if group.window == math.inf
        )
        return self.token_bytes * (full_attention_share or 1)

    @property
    def bounded_bytes(self) -> float:
        """The most bytes that one sequence takes in sliding windows and linear-attention states."""
        windows = (
            group.share * group.window
            for group in self.footprint.layer_groups
            if group.window < math.inf
        )
        return self.token_bytes * (sum(windows) + self.footprint.state)

    def block_bytes(self, block_tokens: int) -> float:
        return max(block_tokens * self.group_token_bytes, self.group_state_bytes)


def lay_out(layers: Sequence[Layer], num_gpus: int, frees_windows: bool) -> Cache:
    """Split the layers of each kind into groups of one size and pad the last, as vLLM does."""
    by_window: defaultdict[float, list[float]] = defaultdict(list)
    for layer in layers:
        if layer.head_bytes:
            window = layer.window if layer.window and frees_windows else math.inf
            by_window[window].append(layer.token_bytes(num_gpus))
    states = [layer.state_bytes / num_gpus for layer in layers if layer.state_bytes]
    counts = [len(kind) for kind in (*by_window.values(), states) if kind]
    size = max(counts) if max(counts) < NEAR_COUNTS * min(counts) else min(counts)

    def group_bytes(kind: list[float]) -> float:
        return sum(kind) * size / len(kind) if kind else 0

    def padded(kind: list[float]) -> float:
        return group_bytes(kind) * math.ceil(len(kind) / size)

    unit = sum(map(padded, by_window.values()))
    groups = tuple(KVLayerGroup(padded(kind) / unit, window) for window, kind in by_window.items())
    footprint = Footprint(groups, padded(states) / unit)
    return Cache(unit, footprint, max(map(group_bytes, by_window.values())), group_bytes(states))
