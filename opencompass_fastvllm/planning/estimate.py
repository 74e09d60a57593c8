"""Estimates memory and time for one setup of a model. docs/plan.md explains the constants."""

import sys
from dataclasses import dataclass, replace
from operator import attrgetter
from statistics import fmean
from typing import Literal

import numpy as np

from opencompass_fastvllm.planning import packing, speculation
from opencompass_fastvllm.planning.cache import Cache
from opencompass_fastvllm.planning.gpus import MIB, GpuSpec
from opencompass_fastvllm.planning.shapes import Shape
from opencompass_fastvllm.planning.workloads import Workload

DEFAULT_UTILIZATION = 0.92
OTHER_BYTES = 330 * MIB
NCCL_BYTES = 300 * MIB
WEIGHT_BANDWIDTH, KV_BANDWIDTH = 0.90, 0.86
LAYER_SECONDS, STEP_SECONDS = 48e-6, 0.4e-3
# The share of a decoding step's arithmetic that does not overlap with reading the weights.
UNHIDDEN_ARITHMETIC = 0.6
# By tokens in a step, the share of its bandwidth that cuBLAS reaches on Ada, arithmetic included.
ADA_BANDWIDTH = {1: 0.86, 16: 0.82, 33: 0.73, 64: 0.73, 65: 0.67, 128: 0.67, 129: 0.52}
# An all-reduce's seconds of latency, and its bytes a second. vLLM has its own for a pair of GPUs.
NVLINK, PCIE_PAIR, PCIE = (12e-6, 200e9), (5e-6, 18.5e9), (30e-6, 20e9)
# Steps exceed a perfect schedule's by this factor, plus this share of the longest output's.
SCHEDULING_OVERHEAD, TAIL = 1.05, 0.35
# What an image's token costs beyond the weights' arithmetic, fitted on Qwen3-VL-4B's shape.
IMAGE_TOKEN_SECONDS = 11e-6
# From vLLM 0.35, and before it for most experts, CUDA graphs come out of the KV cache.
GRAPH_BYTES_PER_LAYER = 13.5 * MIB
DRAFTER_BYTES = 380 * MIB  # the drafter's tables, and CUDA graphs for more batch sizes
STEPS_IN_FLIGHT = 2  # vLLM schedules a step while the last one runs

Bottleneck = Literal["kv", "bandwidth", "prefill", "longest_output"]


@dataclass(frozen=True)
class Setup:
    shape: Shape
    gpu: GpuSpec
    tensor_parallel: int
    data_parallel: int
    memory_utilization: float
    max_sequences: int
    batched_tokens: int
    mean_length: int  # of the workload's prompts with their outputs
    speculative: bool = False
    fixed_kv_bytes: float = 0
    extensible: bool = False  # vLLM is 0.35 or later
    packed: bool = False
    has_draft_model: bool = False
    kv_scratch_bytes: float = 0  # beside a packed KV cache

    @property
    def weight_bytes(self) -> float:
        """The size of the weights on one GPU."""
        num_gpus = self.tensor_parallel
        saved = packing.saved_bytes(self.shape, num_gpus, self.has_draft_model)
        return self.shape.weight_bytes / num_gpus - saved * self.packed

    @property
    def step_bytes(self) -> float:
        """The activation memory of the largest step, on one GPU."""
        shape = self.shape
        widest = 3 * shape.active_width / self.tensor_parallel + 4 * shape.hidden
        sampling = 6 * self.max_sequences * shape.vocabulary
        return max(self.batched_tokens * widest * shape.value_bytes, sampling)

    @property
    def cache(self) -> Cache:
        return self.shape.cache(self.tensor_parallel)

    @property
    def kv_tokens(self) -> int:
        """The tokens that the KV cache holds, in sequences of the mean length."""
        return (
            self.kv_capacity * self.mean_length // max(1, self.cache.footprint.at(self.mean_length))
        )

    def max_context_length(self, margin: float = 1) -> int:
        """Return the largest max_model_len that fits the KV cache, ignoring the model's limit."""
        in_flight = STEPS_IN_FLIGHT * self.batched_tokens
        longest = self.cache.footprint.longest_within(self.kv_capacity * margin, in_flight)
        return int(min(longest, sys.maxsize))

    @property
    def kv_capacity(self) -> int:
        """The KV cache's capacity, in the unit of `Footprint`."""
        if self.fixed_kv_bytes:
            return int(self.fixed_kv_bytes / self.cache.token_bytes)
        shape, num_gpus = self.shape, self.tensor_parallel
        compiling = shape.vocabulary * shape.hidden * shape.value_bytes / num_gpus
        peak = max(self.step_bytes, compiling)
        taken = self.weight_bytes + peak + OTHER_BYTES + NCCL_BYTES * (num_gpus > 1)
        taken += shape.extra_bytes(num_gpus, self.gpu.hopper) + self.kv_scratch_bytes
        if self.extensible or shape.expert_parameters:
            taken += shape.layers * GRAPH_BYTES_PER_LAYER
        if self.speculative:
            taken += DRAFTER_BYTES
        return max(
            0,
            int((self.memory_utilization * self.gpu.total_bytes - taken) / self.cache.token_bytes),
        )


@dataclass(frozen=True)
class Estimate:
    seconds: float
    bottleneck: Bottleneck
    sequences_at_once: int  # on one replica
    kv_starved: bool  # the KV cache limits the batch, even if prefill is the bottleneck


def default_limits(gpu: GpuSpec) -> tuple[int, int]:
    """Return vLLM's defaults for max_num_seqs and max_num_batched_tokens."""
    return (1024, 16384) if gpu.memory_mib >= 70 * 1024 and "A100" not in gpu.name else (256, 8192)


def estimate(setup: Setup, workload: Workload) -> Estimate:
    """Estimate datasets that share one pool, with the best number of draft tokens a step."""
    depths = speculation.GAIN_BY_DEPTH if setup.speculative else [0]
    return min((_at_depth(setup, workload, depth) for depth in depths), key=attrgetter("seconds"))


def estimate_pool(setup: Setup, workload: Workload) -> Estimate:
    """Estimate a pool, which is never slower than its datasets one by one.

    `estimate` alone can say that it is, since it assumes one batch size for all datasets.
    """
    together = estimate(setup, workload)
    return replace(together, seconds=min(together.seconds, seconds_without_pool(setup, workload)))


def seconds_without_pool(setup: Setup, workload: Workload, batch_size: int | None = None) -> float:
    """Estimate the time without a pool: one dataset at a time, and one batch at a time."""
    seconds = 0.0
    for part in workload:
        batch = (batch_size or part.samples) * setup.data_parallel
        for size, count in ((batch, part.samples // batch), (part.samples % batch, 1)):
            if size and count:
                seconds += count * estimate(setup, [replace(part, samples=size)]).seconds
    return seconds


def _at_depth(setup: Setup, workload: Workload, depth: int) -> Estimate:
    shape, gpu, num_gpus = setup.shape, setup.gpu, setup.tensor_parallel
    replicas = setup.data_parallel
    kv_reads, sequence_steps, longest = _decoding(setup, workload, depth)
    tokens = sequence_steps * (1 + depth)
    kv_steps, slot_steps = (
        kv_reads / max(1, setup.kv_capacity),
        sequence_steps / setup.max_sequences,
    )
    steps = max(longest, SCHEDULING_OVERHEAD * max(kv_steps, slot_steps) + TAIL * longest)

    bandwidth = gpu.gigabytes_per_second * 1e9
    flops = gpu.teraflops * 1e12 * num_gpus * (0.65 if gpu.teraflops > 600 else 0.8)
    arithmetic = 2 * shape.active_parameters / flops / (2 if shape.fp8 and gpu.fp8 else 1)
    latency, link = NVLINK if gpu.nvlink else PCIE_PAIR if num_gpus == 2 else PCIE
    exchanges = 2 * shape.layers * (num_gpus > 1)
    exchange = exchanges * shape.hidden * shape.value_bytes * 2 * (num_gpus - 1) / num_gpus / link

    rows, share, unhidden = tokens / steps, WEIGHT_BANDWIDTH, UNHIDDEN_ARITHMETIC
    if gpu.ada:
        share = float(np.interp(rows, [*ADA_BANDWIDTH], [*ADA_BANDWIDTH.values()]))
        unhidden = 0
    weights = shape.bytes_read(rows) / num_gpus / (bandwidth * share)
    if setup.packed:
        weights *= packing.time_against_unpacked(rows)
    if gpu.ada:
        weights = max(weights, rows * arithmetic)
    stepping = steps * (weights + shape.layers * LAYER_SECONDS + STEP_SECONDS + exchanges * latency)
    reading = kv_reads * setup.cache.token_bytes / (bandwidth * KV_BANDWIDTH)
    decoding = tokens * (unhidden * arithmetic + exchange)
    image_token_seconds = (
        2 * shape.vision_parameters * shape.patches_per_token / flops + IMAGE_TOKEN_SECONDS
    )
    prefill = sum(
        part.samples
        * (part.prompt_tokens * (arithmetic + exchange) + part.image_tokens * image_token_seconds)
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
    at_once = min(setup.max_sequences, int(setup.kv_capacity * sequence_steps / kv_reads))
    return Estimate(seconds, bottleneck, at_once, kv_starved)


def _decoding(setup: Setup, workload: Workload, depth: int) -> tuple[float, float, float]:
    """Return one replica's totals over all steps, and the steps of the longest output.

    The totals are the KV tokens read and the sequences decoded.
    """
    kv_reads = sequence_steps = longest = 0.0
    footprint = setup.cache.footprint
    for part in workload:
        repeats = part.repeats / setup.data_parallel  # each replica's drafter learns alone
        steps = [n / speculation.tokens_per_step(n, depth, repeats) for n in part.lengths]
        held = (footprint.while_growing(part.prompt_tokens, n) for n in part.lengths)
        kv_reads += part.samples * fmean(a * b for a, b in zip(steps, held, strict=True))
        sequence_steps += part.samples * fmean(steps)
        # With few samples, the longest output is usually shorter than the longest possible.
        longest = max(longest, sorted(steps)[len(steps) * part.samples // (part.samples + 1)])
    return kv_reads / setup.data_parallel, sequence_steps / setup.data_parallel, longest
