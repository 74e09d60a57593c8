"""Memory and time for one way of running a model. docs/plan.md explains the constants."""

import sys
from dataclasses import dataclass, replace
from operator import attrgetter
from statistics import fmean
from typing import Literal

from opencompass_fastvllm.planning import drafts, packing
from opencompass_fastvllm.planning.cache import Cache
from opencompass_fastvllm.planning.gpus import MIB, Card
from opencompass_fastvllm.planning.shapes import Shape
from opencompass_fastvllm.planning.workloads import Workload

DEFAULT_SHARE = 0.92
OTHER_BYTES = 330 * MIB
NCCL_BYTES = 300 * MIB
WEIGHT_BANDWIDTH, KV_BANDWIDTH = 0.90, 0.86
LAYER_SECONDS, STEP_SECONDS = 48e-6, 0.4e-3
# While decoding, the rest of the arithmetic hides behind reading the weights.
UNHIDDEN_ARITHMETIC = 0.6
PACKING, TAIL = 1.05, 0.35
# What an image's token costs beyond the weights' arithmetic, fitted on Qwen3-VL-4B's shape.
IMAGE_TOKEN_SECONDS = 11e-6
# From vLLM 0.35, and before it for most experts, CUDA graphs come out of the KV cache.
GRAPH_BYTES_A_LAYER = 13.5 * MIB
DRAFTER_BYTES = 380 * MIB  # its memory, and graphs for more batch sizes
STEPS_IN_FLIGHT = 2  # vLLM schedules a step while the last one runs

Bottleneck = Literal["kv", "bandwidth", "prefill", "longest_output"]


@dataclass(frozen=True)
class Setup:
    shape: Shape
    card: Card
    tensor_parallel: int
    data_parallel: int
    share: float
    max_sequences: int
    batched_tokens: int
    mean_length: int  # of the workload's prompts with their outputs
    drafting: bool = False
    fixed_kv_bytes: float = 0
    extensible: bool = False  # vLLM is 0.35 or later
    packed: bool = False

    @property
    def weight_bytes(self) -> float:
        """On one card."""
        cards = self.tensor_parallel
        saved = packing.saved_bytes(self.shape, cards) if self.packed else 0
        return self.shape.weight_bytes / cards - saved

    @property
    def step_bytes(self) -> float:
        """What the largest step works in, on one card."""
        shape = self.shape
        widest = 3 * shape.active_width / self.tensor_parallel + 4 * shape.hidden
        sampling = 6 * self.max_sequences * shape.vocabulary
        return max(self.batched_tokens * widest * shape.value_bytes, sampling)

    @property
    def cache(self) -> Cache:
        return self.shape.cache(self.tensor_parallel)

    @property
    def kv_tokens(self) -> int:
        """Those of the sequences that fit at the mean length."""
        return self.kv_room * self.mean_length // max(1, self.cache.footprint.at(self.mean_length))

    def longest_held(self, margin: float = 1) -> int:
        """The largest max_model_len on which vLLM would start, if the model had no limit."""
        in_flight = STEPS_IN_FLIGHT * self.batched_tokens
        longest = self.cache.footprint.longest_within(self.kv_room * margin, in_flight)
        return int(min(longest, sys.maxsize))

    @property
    def kv_room(self) -> int:
        """In the unit of a footprint."""
        if self.fixed_kv_bytes:
            return int(self.fixed_kv_bytes / self.cache.token_bytes)
        shape, cards = self.shape, self.tensor_parallel
        compiling = shape.vocabulary * shape.hidden * shape.value_bytes / cards
        peak = max(self.step_bytes, compiling)
        taken = self.weight_bytes + peak + OTHER_BYTES + NCCL_BYTES * (cards > 1)
        taken += shape.extra_bytes(cards, self.card.hopper)
        if self.extensible or shape.expert_parameters:
            taken += shape.layers * GRAPH_BYTES_A_LAYER
        if self.drafting:
            taken += DRAFTER_BYTES
        return max(0, int((self.share * self.card.total_bytes - taken) / self.cache.token_bytes))


@dataclass(frozen=True)
class Estimate:
    seconds: float
    bottleneck: Bottleneck
    sequences_at_once: int  # on one replica
    kv_starved: bool  # which it can be while prefill takes most of the time


def default_limits(card: Card) -> tuple[int, int]:
    """vLLM's own sequences and batched tokens."""
    return (
        (1024, 16384) if card.memory_mib >= 70 * 1024 and "A100" not in card.name else (256, 8192)
    )


def estimate(setup: Setup, workload: Workload) -> Estimate:
    """For datasets that share one pool. An engine verifies only as many draft tokens as pay."""
    depths = drafts.GAIN_BY_DEPTH if setup.drafting else [0]
    return min((_at_depth(setup, workload, depth) for depth in depths), key=attrgetter("seconds"))


def seconds_in_turn(setup: Setup, workload: Workload, batch_size: int | None = None) -> float:
    """For one dataset after another, and in each, one batch after another on every replica."""
    seconds = 0.0
    for part in workload:
        batch = (batch_size or part.samples) * setup.data_parallel
        for size, count in ((batch, part.samples // batch), (part.samples % batch, 1)):
            if size and count:
                seconds += count * estimate(setup, [replace(part, samples=size)]).seconds
    return seconds


def _at_depth(setup: Setup, workload: Workload, depth: int) -> Estimate:
    shape, card, cards = setup.shape, setup.card, setup.tensor_parallel
    replicas = setup.data_parallel
    area, turns, longest = _decoding(setup, workload, depth)
    tokens = turns * (1 + depth)
    kv_steps, slot_steps = area / max(1, setup.kv_room), turns / setup.max_sequences
    steps = max(longest, PACKING * max(kv_steps, slot_steps) + TAIL * longest)

    bandwidth = card.gigabytes_per_second * 1e9
    flops = card.teraflops * 1e12 * cards * (0.65 if card.teraflops > 600 else 0.8)
    arithmetic = 2 * shape.active_parameters / flops / (2 if shape.fp8 and card.fp8 else 1)
    latency, link = (12e-6, 200e9) if card.nvlink else (30e-6, 20e9)
    exchanges = 2 * shape.layers * (cards > 1)
    exchange = exchanges * shape.hidden * shape.value_bytes * 2 * (cards - 1) / cards / link

    weights = shape.bytes_read(tokens / steps) / cards / (bandwidth * WEIGHT_BANDWIDTH)
    if setup.packed:
        weights *= packing.time_against_unpacked(tokens / steps)
    stepping = steps * (weights + shape.layers * LAYER_SECONDS + STEP_SECONDS + exchanges * latency)
    reading = area * setup.cache.token_bytes / (bandwidth * KV_BANDWIDTH)
    decoding = tokens * (UNHIDDEN_ARITHMETIC * arithmetic + exchange)
    seeing = 2 * shape.vision_parameters * shape.patches_per_token / flops + IMAGE_TOKEN_SECONDS
    prefill = sum(
        part.samples * (part.prompt_tokens * (arithmetic + exchange) + part.image_tokens * seeing)
        for part in workload
    )
    prefill /= replicas

    seconds = stepping + reading + decoding + prefill
    kv_starved = kv_steps > max(longest, slot_steps)
    bottleneck: Bottleneck = "bandwidth"
    if prefill > seconds / 2:
        bottleneck = "prefill"
    elif kv_starved:
        bottleneck = "kv"
    elif steps == longest and stepping > reading + decoding:
        bottleneck = "longest_output"
    at_once = min(setup.max_sequences, int(setup.kv_room * turns / area))
    return Estimate(seconds, bottleneck, at_once, kv_starved)


def _decoding(setup: Setup, workload: Workload, depth: int) -> tuple[float, float, float]:
    """A replica's KV tokens and its sequences, each summed over steps; and one's most steps."""
    area = turns = longest = 0.0
    footprint = setup.cache.footprint
    for part in workload:
        steps = [n / drafts.tokens_a_step(n, depth) for n in part.lengths]
        held = (footprint.while_growing(part.prompt_tokens, n) for n in part.lengths)
        area += part.samples * fmean(a * b for a, b in zip(steps, held, strict=True))
        turns += part.samples * fmean(steps)
        # The longest of a few samples is seldom the longest that there can be.
        longest = max(longest, sorted(steps)[len(steps) * part.samples // (part.samples + 1)])
    return area / setup.data_parallel, turns / setup.data_parallel, longest
