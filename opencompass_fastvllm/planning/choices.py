"""The engine settings that we choose when the user has not, each with its reason."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from opencompass_fastvllm.planning import drafts, fast_path, packing
from opencompass_fastvllm.planning.estimate import DEFAULT_SHARE, Setup, default_limits, estimate
from opencompass_fastvllm.planning.fast_path import KV_MARGIN, Choice
from opencompass_fastvllm.planning.gpus import MIB
from opencompass_fastvllm.planning.request import PlanRequest
from opencompass_fastvllm.planning.workloads import Workload, likely_window, longest_sequence
from opencompass_fastvllm.settings.extensions import DRAFTER, PACK, SPECULATION, draft_method

# CUDA graphs lie outside vLLM's share: 1.2 GiB on the 32B shape at 1,024 sequences.
GRAPH_BYTES = 1300 * MIB
# What vLLM 0.35 leaves free when it takes all the memory that it measures.
UNMEASURED_BYTES = 1300 * MIB
MOST_SHARE = 0.97
SMALL_STEP = 4096
KV_BOUND_LIMITS = {"max_num_seqs": 256, "max_num_batched_tokens": SMALL_STEP}
FEW_SEQUENCES = 64  # so that outputs four times shorter than guessed still fit those limits
PREFILL_BOUND_LIMITS = {"max_num_seqs": 1024, "max_num_batched_tokens": 16384}
WINDOW_STEP = 256
# A draft model of the user's takes memory that we do not count.
KV_MARGIN_BESIDE_A_DRAFT_MODEL = 0.75
BLOCK_TOKENS = 16


def setup_for(question: PlanRequest, tensor_parallel: int, choices: Mapping[str, Choice]) -> Setup:
    shape, card = question.shape, question.card
    engine = {**question.engine, **{name: choice.value for name, choice in choices.items()}}
    sequences, batched = default_limits(card)
    blocks, kv_bytes = engine.get("num_gpu_blocks_override"), engine.get("kv_cache_memory_bytes")
    block_bytes = shape.cache(tensor_parallel).block_bytes(engine.get("block_size") or BLOCK_TOKENS)
    all_free = (card.free_bytes - UNMEASURED_BYTES) / card.total_bytes
    return Setup(
        shape,
        card,
        tensor_parallel,
        max(1, question.cards // tensor_parallel),
        share=engine.get("gpu_memory_utilization")
        or (all_free if question.extensible else DEFAULT_SHARE),
        max_sequences=engine.get("max_num_seqs") or sequences,
        batched_tokens=engine.get("max_num_batched_tokens") or batched,
        mean_length=_mean_length(question.full_workload),
        drafting=draft_method(engine) in (DRAFTER, "mtp") and question.extensible,
        fixed_kv_bytes=(blocks or 0) * block_bytes or kv_bytes or 0,
        extensible=question.extensible,
        packed=bool(engine.get(PACK)),
    )


def _mean_length(workload: Workload) -> int:
    tokens = sum(part.samples * part.prompt_tokens + part.output_tokens for part in workload)
    return max(1, round(tokens / max(1, sum(part.samples for part in workload))))


def choose(question: PlanRequest, tensor_parallel: int) -> tuple[dict[str, Choice], dict[str, str]]:
    """The choices, and why parts of the fast path are off. What the user has set is not chosen."""
    shape, card, given = question.shape, question.card, question.engine
    workload, window_needed = question.full_workload, question.window_needed
    choices: dict[str, Choice] = {}

    def offer(name: str, value: Any, reason: str) -> None:
        if given.get(name) is None:
            choices[name] = Choice(value, reason)

    def current() -> Setup:
        return setup_for(question, tensor_parallel, choices)

    def offer_memory(kv_is_short: bool) -> None:
        if question.extensible:  # it measures what is free, and takes all of it
            return
        free = _free_share(current())
        if card.free_bytes < DEFAULT_SHARE * card.total_bytes and free > 0:
            reason = f"other processes hold {card.used_mib / 1024:.1f} GiB of a card"
            offer("gpu_memory_utilization", free, reason)
        elif kv_is_short and free > DEFAULT_SHARE:
            reason = "the KV cache is the limit, so it gets the card's idle memory"
            offer("gpu_memory_utilization", min(free, MOST_SHARE), reason)

    offer_memory(kv_is_short=False)
    sized_by_hand = current().fixed_kv_bytes
    first = estimate(current(), workload)
    bottleneck = first.bottleneck
    kv_is_short = bottleneck == "kv" and not sized_by_hand
    if kv_is_short:
        # vLLM refuses fewer batched tokens than sequences, or than an image has.
        may_lower = not (shape.vision_parameters or KV_BOUND_LIMITS.keys() & given.keys())
        if may_lower and first.sequences_at_once <= FEW_SEQUENCES:
            for name, value in KV_BOUND_LIMITS.items():
                offer(name, value, "few sequences fit, and a smaller batch leaves more for KV")
    elif bottleneck == "prefill" and not PREFILL_BOUND_LIMITS.keys() & given.keys():
        for name, value in PREFILL_BOUND_LIMITS.items():
            offer(name, value, "prompts are most of the work, and large batches run them best")
    if 0 < (most := _most_with_states(current())) < current().max_sequences:
        offer("max_num_seqs", most, "no more fit, and vLLM needs a cache block for each to start")
    offer_memory(kv_is_short)  # what is free depends on those limits
    if _needs_smaller_steps(question, current()):
        reason = "vLLM keeps room for two steps in each sliding layer, and larger ones do not fit"
        offer("max_num_batched_tokens", SMALL_STEP, reason)
    if all(part.image_tokens for part in workload) and bottleneck == "prefill":
        offer("enable_prefix_caching", False, "prompts that begin with an image share nothing")

    left_off = {}
    for name, decision in fast_path.decide(question, current()).items():
        if isinstance(decision, Choice):
            offer(name, *decision)
        else:
            left_off[name] = decision.reason
    if current().max_sequences > packing.MOST_TOKENS:
        if PACK in choices:
            offer("max_num_seqs", packing.MOST_TOKENS, "packed weights are slow in larger steps")
        elif SPECULATION in choices and first.sequences_at_once <= FEW_SEQUENCES:
            offer("max_num_seqs", packing.MOST_TOKENS, "few fit, and draft tokens need memory")

    holds = _holds(
        current(), KV_MARGIN_BESIDE_A_DRAFT_MODEL if drafts.is_given(given) else KV_MARGIN
    )
    if window_needed and window_needed <= min(holds, shape.window - WINDOW_STEP):
        window = math.ceil(window_needed / WINDOW_STEP) * WINDOW_STEP
        offer("max_model_len", window, "it holds the longest prompt and the output cap")
    elif 0 < holds < shape.window and not (sized_by_hand or shape.kv_is_overcounted):
        reason = f"the KV cache cannot hold the model's own {shape.window:,} tokens"
        # Never less than the cap needs: an engine that does not start is better than cut outputs.
        offer("max_model_len", min(max(holds, longest_sequence(workload)), shape.window), reason)
    return choices, left_off


def _most_with_states(setup: Setup) -> int:
    """0 without linear attention. With it, a sequence takes a block of states and one of KV."""
    cache = setup.cache
    blocks = setup.kv_room * cache.token_bytes / cache.block_bytes(BLOCK_TOKENS)
    return int(blocks / 2) if cache.group_state_bytes else 0


def _needs_smaller_steps(question: PlanRequest, setup: Setup) -> bool:
    given = question.engine
    is_allowed = given.get("enable_chunked_prefill") is not False
    if not (is_allowed and setup.cache.slides and setup.max_sequences <= SMALL_STEP):
        return False
    wanted = given.get("max_model_len")
    if not (isinstance(wanted, int) and wanted > 0):
        wanted = question.window_needed or likely_window(question.workload)
    smaller = replace(setup, batched_tokens=SMALL_STEP)
    return _holds(setup) < min(wanted, setup.shape.window, _holds(smaller))


def _free_share(setup: Setup) -> float:
    """Keeps a step's memory spare: PyTorch can hold that much in pieces that no step can use."""
    free = setup.card.free_bytes - GRAPH_BYTES - setup.step_bytes
    return math.floor(1000 * free / setup.card.total_bytes) / 1000


def _holds(setup: Setup, margin: float = KV_MARGIN) -> int:
    return setup.longest_held(margin) // WINDOW_STEP * WINDOW_STEP
