"""The settings to try next if an engine fails with the chosen ones."""

from dataclasses import replace

from opencompass_fastvllm.planning.fast_path import Choice
from opencompass_fastvllm.planning.plan import Plan, plan_layout
from opencompass_fastvllm.planning.request import PlanRequest
from opencompass_fastvllm.planning.workloads import likely_context_length, longest_sequence
from opencompass_fastvllm.settings.extensions import ATTENTION, PACK, PACK_KV, SPECULATION

MAX_MODEL_LEN = "max_model_len"
SPECULATING, PACKING = frozenset({SPECULATION, ATTENTION}), frozenset({PACK})
PACKING_KV = frozenset({PACK_KV})


def with_fallbacks(request: PlanRequest, first: Plan) -> list[Plan]:
    """Return the first plan, followed by its fallbacks in the order to try them.

    A crash does not show its cause. Packed KV is dropped first, since it needs our attention too.
    Speculative decoding and packed weights are then dropped one at a time, and then together.
    If the context fits only a packed KV cache, that is dropped last.
    """
    suspects = [group for group in (SPECULATING, PACKING) if group & first.choices.keys()]
    suspects += [SPECULATING | PACKING] if suspects else []
    likely = likely_context_length(request.workload)
    held = first.setup.max_context_length()
    needed = min(request.context_needed or likely, request.shape.context_length, held)

    def without(settings: frozenset[str]) -> Plan:
        return plan_layout(replace(request, avoid=settings), first.setup.tensor_parallel)

    plain_kv = without(PACKING_KV)
    needs_packed_kv = plain_kv.setup.max_context_length() < needed
    plans = [first]
    for avoid in suspects if needs_packed_kv else [frozenset(), *suspects]:
        plan = without(avoid if needs_packed_kv else avoid | PACKING_KV)
        is_new = all(plan.chosen != known.chosen for known in plans)
        if is_new and plan.setup.max_context_length() >= needed:
            plans.append(plan)
    # This one leaves less room for a prompt, so it must not set the others' context length.
    holds_an_output = plain_kv.setup.max_context_length() >= longest_sequence(request.workload)
    return _with_one_context_length(plans) + [plain_kv] * (needs_packed_kv and holds_an_output)


def _with_one_context_length(plans: list[Plan]) -> list[Plan]:
    """Give all plans the smallest max_model_len, since a run keeps that of its first engine."""
    lengths = [plan.choices[MAX_MODEL_LEN] for plan in plans if MAX_MODEL_LEN in plan.choices]
    if not lengths:
        return plans
    least = min(lengths, key=lambda choice: choice.value)
    if least != plans[0].choices.get(MAX_MODEL_LEN):
        least = Choice(least.value, "the KV cache holds it, even if an engine has to fall back")
    return [plan._replace(choices=plan.choices | {MAX_MODEL_LEN: least}) for plan in plans]
