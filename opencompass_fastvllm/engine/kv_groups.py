"""Works out a sequence's KV cache use in a model whose layers do not all keep every token.

For such a model, vLLM's count of KV tokens holds only for sequences of max_model_len. Its groups
of layers share one pool of blocks, and only its workers know what the groups are.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from opencompass_fastvllm.footprint import Footprint, KVLayerGroup


class CacheGroup(NamedTuple):
    block_tokens: int  # 0 for a state, which does not grow
    most_blocks: int  # of one running sequence, or 0 if there is no limit


class Capacity(NamedTuple):
    kv_tokens: int
    footprint: Footprint


class Reader:
    """A vLLM worker extension, whose methods the driver calls through `collective_rpc`."""

    model_runner: Any

    def fastvllm_kv_groups(self) -> list[list[int]]:
        """Return the groups as lists, which vLLM can send, or none if the layout is unknown."""
        try:
            groups = map(read_group, self.model_runner.kv_cache_config.kv_cache_groups)
            return [list(group) for group in groups if group]
        except AttributeError:
            return []


def read_group(group: Any) -> CacheGroup | None:
    if manager := getattr(group, "manager_config", None):  # later versions have a separate config
        kind, policy, block = manager.manager_cls, manager.params, group.block_size
    else:
        spec = group.kv_cache_spec
        policy = next(iter(getattr(spec, "kv_cache_specs", {}).values()), spec)
        kind, block = type(policy), spec.block_size
    # By class, since a full layer's policy can name a window that it does not free.
    family = " ".join(parent.__name__ for parent in kind.__mro__)
    if "EncoderOnly" in family or getattr(group, "host_resident", False):
        return None
    if "SlidingWindow" in family:  # a window seldom starts where a block does
        return CacheGroup(block, math.ceil((policy.sliding_window - 1) / block) + 1)
    if "ChunkedLocal" in family:
        return CacheGroup(block, math.ceil(policy.attention_chunk_size / block))
    if "Mamba" in family and getattr(policy, "mamba_cache_mode", None) != "all":
        return CacheGroup(0, 1 + policy.num_speculative_blocks)
    return CacheGroup(0, 1) if "CircularBuffer" in family else CacheGroup(block, 0)


def capacity(
    groups: Sequence[Sequence[int]], blocks: int, caches_prefixes: bool
) -> Capacity | None:
    """Return the capacity, or None if every layer keeps every token, or if none keeps any."""
    read = [CacheGroup(*group) for group in groups]
    growing = [group for group in read if group.block_tokens]
    if not (growing and any(group.most_blocks for group in read)):
        return None
    blocks_per_token = sum(1 / group.block_tokens for group in growing)
    layer_groups = tuple(
        KVLayerGroup(count / size / blocks_per_token, most * size or math.inf, size)
        for (size, most), count in Counter(growing).items()
    )
    state = sum(group.most_blocks for group in read if not group.block_tokens) / blocks_per_token
    # A window soon slides past a prefix, so only the full layers go on sharing it.
    shared = (
        sum(group.share for group in layer_groups if group.window == math.inf)
        if caches_prefixes
        else 0
    )
    return Capacity(round(blocks / blocks_per_token), Footprint(layer_groups, state, shared))
