"""Decides whether a run gets speculative decoding, our attention, packed weights and packed KV.

They help when few sequences fit in the KV cache. Output lengths are not known beforehand, so the
decision assumes that every output runs to its limit.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from opencompass_fastvllm.planning import packed_kv, packing, speculation
from opencompass_fastvllm.planning.estimate import Setup, estimate
from opencompass_fastvllm.planning.request import PlanRequest
from opencompass_fastvllm.planning.workloads import likely_context_length, longest_sequence
from opencompass_fastvllm.settings.extensions import (
    ATTENTION,
    OLD_VLLM,
    PACK,
    PACK_KV,
    SPECULATION,
    SPLIT_ATTENTION,
)

WORTH_CHOOSING = 1.10
# A run stops speculating when that is slower, but it cannot unpack its weights.
SHORT_LIMIT = 4096
KV_MARGIN = 0.95
NAMES = {
    SPECULATION: "speculative decoding",
    ATTENTION: "our attention backend",
    PACK: "weight packing",
    PACK_KV: "KV packing",
}
SHORT_OUTPUTS = (
    f"with an output limit of {SHORT_LIMIT:,} or less, many short outputs run at once, and "
    "packing pays only where few do"
)
FAILED = "an engine failed with it"


class Choice(NamedTuple):
    value: Any
    reason: str


class LeftOff(NamedTuple):
    reason: str


def decide(request: PlanRequest, baseline: Setup) -> dict[str, Choice | LeftOff]:
    """Return a decision for each setting, except those that are turned on or not needed."""
    given, decisions = request.engine, dict[str, Choice | LeftOff]()
    obstacle = _common_obstacle(request, SPECULATION) or speculation.obstacle(
        baseline.shape, baseline.gpu, given
    )
    if not given.get(PACK):
        decisions[PACK] = _packing(request, baseline, may_speculate=not obstacle)
        baseline = _packed(request, baseline) if isinstance(decisions[PACK], Choice) else baseline
    if not given.get(PACK_KV):
        decisions[PACK_KV] = _packing_kv(request, baseline, may_speculate=not obstacle)
        if isinstance(decisions[PACK_KV], Choice):
            baseline = with_packed_kv(request, baseline, given)
    if not speculation.is_given(given):
        decisions[SPECULATION] = LeftOff(obstacle) if obstacle else _speculation(request, baseline)
    speculates = not isinstance(decisions.get(SPECULATION), LeftOff)
    if speculates and not (baseline.gpu.hopper or given.get(ATTENTION)):
        decisions[ATTENTION] = _attention(request, baseline)
    return decisions


def explain(left_off: Mapping[str, str]) -> Iterator[str]:
    """Yield a sentence for each reason why speed-ups are off."""
    for reason in dict.fromkeys(left_off.values()):
        *others, last = (NAMES[name] for name in NAMES if left_off.get(name) == reason)
        subject = f"{', '.join(others)} and {last} are" if others else f"{last} is"
        yield f"{subject[0].upper()}{subject[1:]} off: {reason}."


def with_packed_kv(request: PlanRequest, setup: Setup, engine: Mapping[str, Any]) -> Setup:
    """Return the setup with a packed KV cache, and scratch space for `engine`'s context length."""
    shape, asked = request.shape_with_packed_kv, engine.get("max_model_len")
    context_length = asked if isinstance(asked, int) and asked > 0 else shape.context_length
    scratch = packed_kv.scratch_bytes(shape, setup.tensor_parallel, context_length)
    return replace(setup, shape=shape, kv_scratch_bytes=scratch)


def _common_obstacle(request: PlanRequest, setting: str) -> str | None:
    if not request.extensible:
        return OLD_VLLM
    return FAILED if setting in request.avoid else None


def _packed(request: PlanRequest, baseline: Setup) -> Setup:
    most = request.engine.get("max_num_seqs") or min(baseline.max_sequences, packing.MOST_TOKENS)
    return replace(baseline, packed=True, max_sequences=most)


def _packing(request: PlanRequest, baseline: Setup, may_speculate: bool) -> Choice | LeftOff:
    if obstacle := _common_obstacle(request, PACK) or packing.obstacle(
        baseline.shape, baseline.gpu, request.engine
    ):
        return LeftOff(obstacle)
    # Draft tokens make the batch larger, and packed weights gain less in a large batch.
    unpacked = replace(baseline, speculative=baseline.speculative or may_speculate)
    packed = _packed(request, unpacked)
    gain = _gain(request, unpacked, packed)
    is_needed = _cannot_hold_an_output(request, baseline)
    if not is_needed and _has_a_short_limit(request):
        return LeftOff(SHORT_OUTPUTS)
    if not is_needed and gain < WORTH_CHOOSING:
        return LeftOff(
            f"it would take the KV cache from {unpacked.kv_tokens:,} tokens to "
            f"{packed.kv_tokens:,}, and gain under 10%"
        )
    return Choice(
        True,
        f"lossless 12-bit weights leave room for {packed.kv_tokens:,} KV tokens instead of "
        f"{unpacked.kv_tokens:,}. {PACK}=False turns it off",
    )


def _packing_kv(request: PlanRequest, baseline: Setup, may_speculate: bool) -> Choice | LeftOff:
    if obstacle := _common_obstacle(request, PACK_KV) or packed_kv.obstacle(
        baseline.shape, baseline.gpu, request.engine
    ):
        return LeftOff(obstacle)
    plain = replace(baseline, speculative=baseline.speculative or may_speculate)
    packed = with_packed_kv(request, plain, request.engine)
    if not _cannot_hold_an_output(request, plain):
        if _has_a_short_limit(request):
            return LeftOff(SHORT_OUTPUTS)
        if not estimate(plain, request.workload_at_limit).kv_starved:
            return LeftOff(f"{_describe_capacity(request, plain)}, which is enough")
        if _gain(request, plain, packed) < WORTH_CHOOSING:
            return LeftOff("a third more KV tokens would gain under 10%")
    return Choice(
        True,
        f"at 12 bits a number the KV cache holds {packed.kv_tokens:,} tokens instead of "
        f"{plain.kv_tokens:,}, with an error far below bfloat16's rounding. {PACK_KV}=False "
        "turns it off",
    )


def _cannot_hold_an_output(request: PlanRequest, setup: Setup) -> bool:
    longest = min(longest_sequence(request.workload), setup.shape.context_length)
    return setup.max_context_length() < longest


def _has_a_short_limit(request: PlanRequest) -> bool:
    return max(part.output_limit for part in request.workload) <= SHORT_LIMIT


def _speculation(request: PlanRequest, baseline: Setup) -> Choice | LeftOff:
    speculative = replace(baseline, speculative=True)
    if (gain := _gain(request, baseline, speculative)) < WORTH_CHOOSING:
        return LeftOff(
            f"{_describe_capacity(request, baseline)}, and with so many in a batch it would "
            "gain under 10%"
        )
    context_length = request.engine.get("max_model_len")
    if not (isinstance(context_length, int) and context_length > 0):
        context_length = min(
            baseline.shape.context_length,
            request.context_needed or likely_context_length(request.workload),
        )
    # The drafter takes memory from the KV cache, which must still hold a whole output.
    if speculative.max_context_length(KV_MARGIN) < context_length and not baseline.fixed_kv_bytes:
        return LeftOff(
            f"with the drafter's memory, the KV cache would not hold {context_length:,} tokens"
        )
    return Choice(
        speculation.config_for(baseline.shape),
        f"{_describe_capacity(request, baseline)}, so the GPU has compute to spare, and decoding "
        f"should be up to {gain:.1f}× as fast. Outputs keep their distribution; "
        f"{SPECULATION}=None turns it off",
    )


def _attention(request: PlanRequest, baseline: Setup) -> Choice | LeftOff:
    slow = "on this GPU, vLLM's own attention verifies draft tokens slowly at long contexts"
    if obstacle := _common_obstacle(request, ATTENTION) or speculation.attention_obstacle(
        baseline.shape, baseline.gpu, request.engine
    ):
        return LeftOff(f"{obstacle}. Compare a run without {SPECULATION}, since {slow}")
    return Choice(SPLIT_ATTENTION, slow)


def _gain(request: PlanRequest, before: Setup, after: Setup) -> float:
    workload = request.workload_at_limit
    return estimate(before, workload).seconds / estimate(after, workload).seconds


def _describe_capacity(request: PlanRequest, setup: Setup) -> str:
    longest = min(longest_sequence(request.workload), setup.shape.context_length)
    held = setup.kv_capacity // max(1, setup.cache.footprint.at(longest))
    sequences = "1 sequence" if held == 1 else f"{held:,} sequences"
    return f"the KV cache holds {sequences} at the output limit"
