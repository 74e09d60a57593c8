"""What to start next, if an engine fails on the settings that we chose."""

from dataclasses import replace

from opencompass_fastvllm.planning.fast_path import Choice
from opencompass_fastvllm.planning.plan import Plan, plan_layout
from opencompass_fastvllm.planning.request import PlanRequest
from opencompass_fastvllm.planning.workloads import likely_window
from opencompass_fastvllm.settings.extensions import ATTENTION, PACK, SPECULATION

WINDOW = "max_model_len"
SPECULATING, PACKING = frozenset({SPECULATION, ATTENTION}), frozenset({PACK})


def with_fallbacks(question: PlanRequest, first: Plan) -> list[Plan]:
    """A death does not say whose fault it was, so speculation and packing are each tried alone."""
    suspects = [group for group in (SPECULATING, PACKING) if group & first.choices.keys()]
    suspects += [SPECULATING | PACKING] if suspects else []
    likely = likely_window(question.workload)
    held = first.setup.longest_held()
    needed = min(question.window_needed or likely, question.shape.window, held)
    plans = [first]
    for avoid in suspects:
        plan = plan_layout(replace(question, avoid=avoid), first.setup.tensor_parallel)
        is_new = all(plan.chosen != known.chosen for known in plans)
        if is_new and plan.setup.longest_held() >= needed:
            plans.append(plan)
    return _with_one_window(plans)


def _with_one_window(plans: list[Plan]) -> list[Plan]:
    """A run keeps the window of its first engine, so each later one must hold it."""
    windows = [plan.choices[WINDOW] for plan in plans if WINDOW in plan.choices]
    if not windows:
        return plans
    least = min(windows, key=lambda choice: choice.value)
    if least != plans[0].choices.get(WINDOW):
        least = Choice(least.value, "the KV cache holds it, even if the weights cannot be packed")
    return [plan._replace(choices=plan.choices | {WINDOW: least}) for plan in plans]
