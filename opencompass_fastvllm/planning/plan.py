"""The best layout for a model on some cards, and what else would make it faster."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.planning.choices import choose, setup_for
from opencompass_fastvllm.planning.estimate import Estimate, Setup, estimate, seconds_in_turn
from opencompass_fastvllm.planning.fast_path import Choice
from opencompass_fastvllm.planning.request import PlanRequest
from opencompass_fastvllm.planning.workloads import Workload, longest_sequence
from opencompass_fastvllm.settings.extensions import NEWEST_TESTED_VLLM, PACK, SPECULATION

# The cost of tensor parallelism is not measured, so it must promise this much to be chosen.
WORTH_SPLITTING = 1.15
WORTH_LISTING = 1.05
MOST_TENSOR_PARALLEL = 8
FP8_WEIGHTS = {"quantization": "fp8"}
FP8_KV = {"kv_cache_dtype": "fp8"}


class Plan(NamedTuple):
    setup: Setup
    choices: dict[str, Choice]
    estimate: Estimate
    left_off: dict[str, str]  # why each part of the fast path is off, by its setting

    @property
    def chosen(self) -> dict[str, Any]:
        return {name: choice.value for name, choice in self.choices.items()}


class Lever(NamedTuple):
    name: str
    how: str
    gain: float
    changes_score: bool
    kv_tokens: int


def plan_layout(question: PlanRequest, tensor_parallel: int) -> Plan:
    choices, left_off = choose(question, tensor_parallel)
    setup = setup_for(question, tensor_parallel, choices)
    return Plan(setup, choices, estimate(setup, question.workload), left_off)


def best_plan(question: PlanRequest) -> Plan | None:
    """The fewest cards that hold a replica, unless more would relieve a starved KV cache."""
    shape, fixed = question.shape, question.engine.get("tensor_parallel_size")
    sizes = [fixed] if isinstance(fixed, int) else range(1, MOST_TENSOR_PARALLEL + 1)
    window = question.engine.get("max_model_len")
    needed = max(
        min(longest_sequence(question.workload), shape.window),
        window if isinstance(window, int) else 0,
    )
    # For a full run, whatever its rows, and without speculation, which may be given up.
    sizing = replace(question, workload=question.full_workload, avoid=frozenset({SPECULATION}))
    best = None
    for size in sizes:
        if size > question.cards or not shape.splits_over(size):
            continue
        plan = plan_layout(sizing, size)
        if plan.setup.longest_held() < needed:
            continue
        if best is None or (
            best.estimate.kv_starved
            and best.estimate.seconds > WORTH_SPLITTING * plan.estimate.seconds
        ):
            best = plan
    return best and plan_layout(question, best.setup.tensor_parallel)


def require_plan(question: PlanRequest) -> Plan:
    prompt, window = max(it.prompt_tokens for it in question.workload), question.shape.window
    if prompt >= window:
        raise ConfigError(f"A prompt of {prompt:,.0f} tokens overflows the model's {window:,}.")
    if plan := best_plan(question):
        return plan
    free = _without(question, "tensor_parallel_size", "gpu_memory_utilization", "max_model_len")
    ways = []
    if best_plan(free):
        ways.append("leaving tensor_parallel_size, gpu_memory_utilization and max_model_len unset")
    else:
        more = (n for n in (2, 4, 8) if n > free.cards and best_plan(replace(free, cards=n)))
        ways += [f"{count}×{free.card.name}" for count in list(more)[:1]]
        for method, label in (("fp8", "FP8 weights"), ("awq", "4-bit AWQ or GPTQ weights")):
            if not free.shape.quantised and best_plan(_with(free, {"quantization": method})):
                ways.append(f"{label}, which can change a score")
    larger = "larger cards"
    if question.cards > MOST_TENSOR_PARALLEL:
        larger += f", or perhaps with a tensor_parallel_size over our most, {MOST_TENSOR_PARALLEL}"
    raise ConfigError(
        f"It does not fit: {question.shape.weight_bytes / 2**30:.1f} GiB of weights and a sequence "
        f"of {longest_sequence(question.workload):,} tokens, on {question.cards}×"
        f"{question.card.name}. It would fit with {'; or '.join(ways) or larger}."
    )


def levers(question: PlanRequest, plan: Plan) -> list[Lever]:
    found = []
    for name, how, changes_score, changed in _variations(question):
        if (other := best_plan(changed)) is not None:
            gain = plan.estimate.seconds / other.estimate.seconds
            found.append(Lever(name, how, gain, changes_score, other.setup.kv_tokens))
    return sorted((it for it in found if it.gain >= WORTH_LISTING), key=lambda it: -it.gain)


def pooling_gain(plan: Plan, workload: Workload) -> float:
    return seconds_in_turn(plan.setup, workload) / plan.estimate.seconds


def _variations(question: PlanRequest) -> Iterator[tuple[str, str, bool, PlanRequest]]:
    for name in ("tensor_parallel_size", "gpu_memory_utilization", "max_num_seqs", PACK):
        if name in question.engine:
            how = f"set {name}='auto'" if name == "tensor_parallel_size" else f"remove {name}"
            yield f"let us choose {name}", how, False, _without(question, name)
    if not question.extensible:
        newer = replace(question, extensible=True)
        how = f"install vLLM {NEWEST_TESTED_VLLM}"
        yield "speculative decoding and packed weights", how, False, newer
    twice = replace(_without(question, "tensor_parallel_size"), cards=2 * question.cards)
    yield "twice the cards", f"{twice.cards}×{twice.card.name}", False, twice

    weights = {} if question.shape.quantised else FP8_WEIGHTS
    if weights:
        yield "FP8 weights", "quantization='fp8'", True, _with(question, weights)
    if question.card.fp8 and question.shape.kv_bytes_each > 1:
        how = ", ".join(f"{name}='fp8'" for name in weights | FP8_KV)
        name = "FP8 weights and KV cache" if weights else "FP8 KV cache"
        yield name, how, True, _with(question, weights | FP8_KV)
    for budget in (16384, 8192):
        shorter = replace(question, workload=[it.capped(budget + 1024) for it in question.workload])
        yield f"a thinking budget of {budget:,}", f"reasoning=dict(budget={budget})", True, shorter


def _with(question: PlanRequest, engine: Mapping[str, Any]) -> PlanRequest:
    return replace(question, engine={**question.engine, **engine})


def _without(question: PlanRequest, *names: str) -> PlanRequest:
    return replace(question, engine={k: v for k, v in question.engine.items() if k not in names})
