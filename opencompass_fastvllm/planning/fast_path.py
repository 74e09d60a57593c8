"""Whether a run gets speculative decoding, our attention and packed weights, and if not, why.

They pay when few sequences fit in the KV cache. Output lengths are not known beforehand, so the
decision rests on what the cache could hold if every output ran to its limit.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from opencompass_fastvllm.planning import drafts, packing
from opencompass_fastvllm.planning.estimate import Setup, estimate
from opencompass_fastvllm.planning.request import PlanRequest
from opencompass_fastvllm.planning.workloads import likely_window, longest_sequence
from opencompass_fastvllm.settings.extensions import (
    ATTENTION,
    OLD_VLLM,
    PACK,
    SPECULATION,
    SPLIT_ATTENTION,
)

WORTH_CHOOSING = 1.10
# A run stops speculating when that does not pay, but it cannot unpack its weights.
SHORT_LIMIT = 4096
KV_MARGIN = 0.95
NAMES = {SPECULATION: "speculative decoding", ATTENTION: "our attention", PACK: "weight packing"}
FAILED = "an engine failed with it"


class Choice(NamedTuple):
    value: Any
    reason: str


class LeftOff(NamedTuple):
    reason: str


def decide(question: PlanRequest, plain: Setup) -> dict[str, Choice | LeftOff]:
    """By setting. One that the user has turned on, or that is not needed, has no entry."""
    given, decisions = question.engine, dict[str, Choice | LeftOff]()
    obstacle = _common_obstacle(question, SPECULATION) or drafts.obstacle(
        plain.shape, plain.card, given
    )
    if not given.get(PACK):
        decisions[PACK] = _packing(question, plain, may_speculate=not obstacle)
        plain = _packed(question, plain) if isinstance(decisions[PACK], Choice) else plain
    if not drafts.is_given(given):
        decisions[SPECULATION] = LeftOff(obstacle) if obstacle else _speculation(question, plain)
    speculates = not isinstance(decisions.get(SPECULATION), LeftOff)
    if speculates and not (plain.card.hopper or given.get(ATTENTION)):
        decisions[ATTENTION] = _attention(question, plain)
    return decisions


def explain(left_off: Mapping[str, str]) -> Iterator[str]:
    """One line for each reason."""
    for reason in dict.fromkeys(left_off.values()):
        names = [NAMES[name] for name in NAMES if left_off.get(name) == reason]
        subject = " and ".join(names).capitalize()
        yield f"{subject} {'are' if len(names) > 1 else 'is'} off: {reason}."


def _common_obstacle(question: PlanRequest, setting: str) -> str | None:
    if not question.extensible:
        return OLD_VLLM
    return FAILED if setting in question.avoid else None


def _packed(question: PlanRequest, plain: Setup) -> Setup:
    most = question.engine.get("max_num_seqs") or min(plain.max_sequences, packing.MOST_TOKENS)
    return replace(plain, packed=True, max_sequences=most)


def _packing(question: PlanRequest, plain: Setup, may_speculate: bool) -> Choice | LeftOff:
    if obstacle := _common_obstacle(question, PACK) or packing.obstacle(
        plain.shape, plain.card, question.engine
    ):
        return LeftOff(obstacle)
    # Draft tokens make a step larger, which packed weights do not suit as well.
    unpacked = replace(plain, drafting=plain.drafting or may_speculate)
    packed = _packed(question, unpacked)
    gain = _gain(question, unpacked, packed)
    is_needed = plain.longest_held() < min(longest_sequence(question.workload), plain.shape.window)
    if not is_needed and max(part.cap for part in question.workload) <= SHORT_LIMIT:
        return LeftOff(
            f"with an output limit of {SHORT_LIMIT:,} or less, many short outputs run at once, "
            "which packed weights slow down"
        )
    if not is_needed and gain < WORTH_CHOOSING:
        return LeftOff(
            f"it would take the KV cache from {unpacked.kv_tokens:,} tokens to "
            f"{packed.kv_tokens:,}, and gain under 10%"
        )
    return Choice(
        True,
        f"in 12 bits each, the same weights leave room for {packed.kv_tokens:,} KV tokens in "
        f"place of {unpacked.kv_tokens:,}. {PACK}=False turns it off",
    )


def _speculation(question: PlanRequest, plain: Setup) -> Choice | LeftOff:
    drafting = replace(plain, drafting=True)
    if (gain := _gain(question, plain, drafting)) < WORTH_CHOOSING:
        return LeftOff(
            f"{_room(question, plain)}, and with so many in a step it would gain under 10%"
        )
    window = question.engine.get("max_model_len")
    if not (isinstance(window, int) and window > 0):
        window = min(plain.shape.window, question.window_needed or likely_window(question.workload))
    # The drafter takes memory from the KV cache, and must not cost an output its end.
    if drafting.longest_held(KV_MARGIN) < window and not plain.fixed_kv_bytes:
        return LeftOff(f"with the drafter's memory, the KV cache would not hold {window:,} tokens")
    return Choice(
        drafts.config_for(plain.shape),
        f"{_room(question, plain)}, so arithmetic is idle, and it should be up to {gain:.1f}× as "
        f"fast. Outputs keep their distribution; {SPECULATION}=None turns it off",
    )


def _attention(question: PlanRequest, plain: Setup) -> Choice | LeftOff:
    slow = "on this GPU, vLLM's own verifies draft tokens slowly at long contexts"
    if obstacle := _common_obstacle(question, ATTENTION) or drafts.attention_obstacle(
        plain.shape, plain.card, question.engine
    ):
        return LeftOff(f"{obstacle}. Compare a run without {SPECULATION}, since {slow}")
    return Choice(SPLIT_ATTENTION, slow)


def _gain(question: PlanRequest, before: Setup, after: Setup) -> float:
    workload = question.workload_at_limit
    return estimate(before, workload).seconds / estimate(after, workload).seconds


def _room(question: PlanRequest, setup: Setup) -> str:
    longest = min(longest_sequence(question.workload), setup.shape.window)
    held = setup.kv_room // max(1, setup.cache.footprint.at(longest))
    sequences = "1 sequence" if held == 1 else f"{held:,} sequences"
    return f"the KV cache holds {sequences} at the output limit"
