"""The settings to try next if an engine fails with the chosen ones."""

from dataclasses import replace

from opencompass_fastvllm.planning.fast_path import Choice
from opencompass_fastvllm.planning.plan import Plan, plan_layout
from opencompass_fastvllm.planning.request import PlanRequest
from opencompass_fastvllm.planning.workloads import likely_context_length
from opencompass_fastvllm.settings.extensions import ATTENTION, PACK, SPECULATION

MAX_MODEL_LEN = "max_model_len"
SPECULATING, PACKING = frozenset({SPECULATION, ATTENTION}), frozenset({PACK})


def with_fallbacks(request: PlanRequest, first: Plan) -> list[Plan]:
    """Return the first plan, followed by its fallbacks in the order to try them.

    A crash does not show its cause, so speculative decoding and packed weights are dropped one
    at a time, and then together.
    """
    suspects = [group for group in (SPECULATING, PACKING) if group & first.choices.keys()]
    suspects += [SPECULATING | PACKING] if suspects else []
    likely = likely_context_length(request.workload)
    held = first.setup.max_context_length()
    needed = min(request.context_needed or likely, request.shape.context_length, held)
    plans = [first]
    for avoid in suspects:
        plan = plan_layout(replace(request, avoid=avoid), first.setup.tensor_parallel)
        is_new = all(plan.chosen != known.chosen for known in plans)
        if is_new and plan.setup.max_context_length() >= needed:
            plans.append(plan)
    return _with_one_context_length(plans)


def _with_one_context_length(plans: list[Plan]) -> list[Plan]:
    """Give all plans the smallest max_model_len, since a run keeps that of its first engine."""
    lengths = [plan.choices[MAX_MODEL_LEN] for plan in plans if MAX_MODEL_LEN in plan.choices]
    if not lengths:
        return plans
    least = min(lengths, key=lambda choice: choice.value)
    if least != plans[0].choices.get(MAX_MODEL_LEN):
        least = Choice(least.value, "the KV cache holds it, even if the weights cannot be packed")
    return [plan._replace(choices=plan.choices | {MAX_MODEL_LEN: least}) for plan in plans]
