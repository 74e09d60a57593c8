"""Chooses the engine settings that the user has left unset, and gives a reason for each."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from opencompass_fastvllm.planning import fast_path, packing, speculation
from opencompass_fastvllm.planning.estimate import (
    DEFAULT_UTILIZATION,
    Setup,
    default_limits,
    estimate,
)
from opencompass_fastvllm.planning.fast_path import KV_MARGIN, Choice
from opencompass_fastvllm.planning.gpus import MIB
from opencompass_fastvllm.planning.request import PlanRequest
from opencompass_fastvllm.planning.workloads import (
    Workload,
    likely_context_length,
    longest_sequence,
)
from opencompass_fastvllm.settings.extensions import (
    DRAFTER,
    PACK,
    PACK_KV,
    SPECULATION,
    draft_method,
    uses_our_attention,
)

# CUDA graphs lie outside gpu_memory_utilization: 1.2 GiB on the 32B shape at 1,024 sequences.
GRAPH_BYTES = 1300 * MIB
# What vLLM 0.35 leaves free when it takes all the memory that it measures.
UNMEASURED_BYTES = 1300 * MIB
MAX_MEMORY_UTILIZATION = 0.97
SMALL_STEP = 4096
KV_BOUND_LIMITS = {"max_num_seqs": 256, "max_num_batched_tokens": SMALL_STEP}
FEW_SEQUENCES = 64  # so that outputs four times shorter than guessed still fit those limits
PREFILL_BOUND_LIMITS = {"max_num_seqs": 1024, "max_num_batched_tokens": 16384}
CONTEXT_STEP = 256
# The user's own draft model takes memory that the planner does not count.
KV_MARGIN_BESIDE_A_DRAFT_MODEL = 0.75
# vLLM's default block size before 0.35 and since. Our attention backend keeps the smaller.
BLOCK_TOKENS, LATER_BLOCK_TOKENS = 16, 64


def setup_for(request: PlanRequest, tensor_parallel: int, choices: Mapping[str, Choice]) -> Setup:
    shape, gpu = request.shape, request.gpu
    engine = {**request.engine, **{name: choice.value for name, choice in choices.items()}}
    sequences, batched = default_limits(gpu)
    blocks, kv_bytes = engine.get("num_gpu_blocks_override"), engine.get("kv_cache_memory_bytes")
    block = (
        LATER_BLOCK_TOKENS
        if request.extensible and not uses_our_attention(engine)
        else BLOCK_TOKENS
    )
    block_bytes = shape.cache(tensor_parallel).block_bytes(engine.get("block_size") or block)
    all_free = (gpu.free_bytes - UNMEASURED_BYTES) / gpu.total_bytes
    setup = Setup(
        shape,
        gpu,
        tensor_parallel,
        max(1, request.num_gpus // tensor_parallel),
        memory_utilization=engine.get("gpu_memory_utilization")
        or (all_free if request.extensible else DEFAULT_UTILIZATION),
        max_sequences=engine.get("max_num_seqs") or sequences,
        batched_tokens=engine.get("max_num_batched_tokens") or batched,
        mean_length=_mean_length(request.full_workload),
        speculative=draft_method(engine) in (DRAFTER, "mtp") and request.extensible,
        fixed_kv_bytes=(blocks or 0) * block_bytes or kv_bytes or 0,
        extensible=request.extensible,
        packed=bool(engine.get(PACK)),
        has_draft_model=speculation.has_draft_model(shape, engine),
    )
    return fast_path.with_packed_kv(request, setup, engine) if engine.get(PACK_KV) else setup


def _mean_length(workload: Workload) -> int:
    tokens = sum(part.samples * part.prompt_tokens + part.output_tokens for part in workload)
    return max(1, round(tokens / max(1, sum(part.samples for part in workload))))


def choose(request: PlanRequest, tensor_parallel: int) -> tuple[dict[str, Choice], dict[str, str]]:
    """Return the chosen settings, and the reason why each unused speed-up is off.

    A setting that the user has given is never chosen.
    """
    shape, gpu, given = request.shape, request.gpu, request.engine
    workload, context_needed = request.full_workload, request.context_needed
    choices: dict[str, Choice] = {}

    def offer(name: str, value: Any, reason: str) -> None:
        if given.get(name) is None:
            choices[name] = Choice(value, reason)

    def current() -> Setup:
        return setup_for(request, tensor_parallel, choices)

    def offer_memory(kv_is_short: bool) -> None:
        if request.extensible:  # such a vLLM measures the free memory and takes all of it
            return
        free = _free_utilization(current())
        if gpu.free_bytes < DEFAULT_UTILIZATION * gpu.total_bytes and free > 0:
            reason = f"other processes hold {gpu.used_mib / 1024:.1f} GiB of a GPU"
            offer("gpu_memory_utilization", free, reason)
        elif kv_is_short and free > DEFAULT_UTILIZATION:
            reason = "the KV cache is the bottleneck, so it gets the GPU's idle memory"
            offer("gpu_memory_utilization", min(free, MAX_MEMORY_UTILIZATION), reason)

    offer_memory(kv_is_short=False)
    has_fixed_kv_size = current().fixed_kv_bytes
    first = estimate(current(), workload)
    bottleneck = first.bottleneck
    kv_is_short = bottleneck == "kv" and not has_fixed_kv_size
    if kv_is_short:
        # vLLM refuses a max_num_batched_tokens below max_num_seqs, or below one image's tokens.
        may_lower = not (shape.vision_parameters or KV_BOUND_LIMITS.keys() & given.keys())
        if may_lower and first.sequences_at_once <= FEW_SEQUENCES:
            for name, value in KV_BOUND_LIMITS.items():
                offer(name, value, "few sequences fit, and a smaller batch leaves more for KV")
    elif bottleneck == "prefill" and not PREFILL_BOUND_LIMITS.keys() & given.keys():
        for name, value in PREFILL_BOUND_LIMITS.items():
            offer(name, value, "prompts are most of the work, and large batches run them best")
    if 0 < (most := _max_sequences_with_states(current())) < current().max_sequences:
        offer("max_num_seqs", most, "no more fit: vLLM needs a cache block for each sequence")
    offer_memory(kv_is_short)  # again, since the free memory depends on those limits
    if _needs_smaller_steps(request, current()):
        reason = "vLLM reserves two steps' tokens in each sliding-window layer, and more do not fit"
        offer("max_num_batched_tokens", SMALL_STEP, reason)
    if all(part.image_tokens for part in workload) and bottleneck == "prefill":
        offer("enable_prefix_caching", False, "prompts that begin with an image share nothing")

    left_off = {}
    for name, decision in fast_path.decide(request, current()).items():
        if isinstance(decision, Choice):
            offer(name, *decision)
        else:
            left_off[name] = decision.reason
    if current().max_sequences > packing.MOST_TOKENS:
        if PACK in choices:
            offer("max_num_seqs", packing.MOST_TOKENS, "packed weights are slow in larger batches")
        elif SPECULATION in choices and first.sequences_at_once <= FEW_SEQUENCES:
            reason = "few sequences fit, and each one's draft tokens need memory"
            offer("max_num_seqs", packing.MOST_TOKENS, reason)

    fits = _context_that_fits(
        current(), KV_MARGIN_BESIDE_A_DRAFT_MODEL if speculation.is_given(given) else KV_MARGIN
    )
    if context_needed and context_needed <= min(fits, shape.context_length - CONTEXT_STEP):
        length = math.ceil(context_needed / CONTEXT_STEP) * CONTEXT_STEP
        offer("max_model_len", length, "enough for the longest prompt and the output limit")
    elif 0 < fits < shape.context_length and not (has_fixed_kv_size or shape.kv_is_overcounted):
        reason = f"the KV cache cannot hold the model's full {shape.context_length:,} tokens"
        # Never less than the output limit needs: failing to start beats truncating outputs.
        offer(
            "max_model_len",
            min(max(fits, longest_sequence(workload)), shape.context_length),
            reason,
        )
    return choices, left_off


def _max_sequences_with_states(setup: Setup) -> int:
    """Return how many sequences a linear-attention model can hold, or 0 for other models.

    Each sequence takes at least one block of states and one block of KV.
    """
    cache = setup.cache
    blocks = setup.kv_capacity * cache.token_bytes / cache.block_bytes(BLOCK_TOKENS)
    return int(blocks / 2) if cache.group_state_bytes else 0


def _needs_smaller_steps(request: PlanRequest, setup: Setup) -> bool:
    given = request.engine
    is_allowed = given.get("enable_chunked_prefill") is not False
    if not (is_allowed and setup.cache.has_sliding_window and setup.max_sequences <= SMALL_STEP):
        return False
    wanted = given.get("max_model_len")
    if not (isinstance(wanted, int) and wanted > 0):
        wanted = request.context_needed or likely_context_length(request.workload)
    smaller = replace(setup, batched_tokens=SMALL_STEP)
    return _context_that_fits(setup) < min(
        wanted, setup.shape.context_length, _context_that_fits(smaller)
    )


def _free_utilization(setup: Setup) -> float:
    """Return the largest safe gpu_memory_utilization.

    One step's memory is left spare, because fragmentation can waste that much in PyTorch.
    """
    free = setup.gpu.free_bytes - GRAPH_BYTES - setup.step_bytes
    return math.floor(1000 * free / setup.gpu.total_bytes) / 1000


def _context_that_fits(setup: Setup, margin: float = KV_MARGIN) -> int:
    return setup.max_context_length(margin) // CONTEXT_STEP * CONTEXT_STEP
