"""Finds the best layout for a model on given GPUs, and what else would make it faster."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.planning.choices import choose, setup_for
from opencompass_fastvllm.planning.estimate import (
    Estimate,
    Setup,
    estimate_pool,
    seconds_without_pool,
)
from opencompass_fastvllm.planning.fast_path import Choice
from opencompass_fastvllm.planning.request import PlanRequest
from opencompass_fastvllm.planning.workloads import Workload, longest_sequence
from opencompass_fastvllm.settings.extensions import (
    NEWEST_TESTED_VLLM,
    OUR_KWARGS,
    PACK_KV,
    SPECULATION,
)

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
    left_off: dict[str, str]  # by setting, why each unused speed-up is off

    @property
    def chosen(self) -> dict[str, Any]:
        return {name: choice.value for name, choice in self.choices.items()}


class Lever(NamedTuple):
    """A change that the user could make, with its estimated speed-up."""

    name: str
    how: str
    gain: float
    changes_score: bool
    kv_tokens: int


def plan_layout(request: PlanRequest, tensor_parallel: int) -> Plan:
    choices, left_off = choose(request, tensor_parallel)
    setup = setup_for(request, tensor_parallel, choices)
    return Plan(setup, choices, estimate_pool(setup, request.workload), left_off)


def best_plan(request: PlanRequest) -> Plan | None:
    """Return the best plan, or None if the model does not fit.

    A replica gets the fewest GPUs that hold it, unless more would relieve a starved KV cache.
    """
    shape, fixed = request.shape, request.engine.get("tensor_parallel_size")
    sizes = [fixed] if isinstance(fixed, int) else range(1, MOST_TENSOR_PARALLEL + 1)
    context_length = request.engine.get("max_model_len")
    needed = max(
        min(longest_sequence(request.workload), shape.context_length),
        context_length if isinstance(context_length, int) else 0,
    )
    # Size for a full run, so that a trial gets the same layout, and without speculative
    # decoding, which a fallback may drop.
    sizing = replace(request, workload=request.full_workload, avoid=frozenset({SPECULATION}))
    best = None
    for size in sizes:
        if size > request.num_gpus or not shape.splits_over(size):
            continue
        plan = plan_layout(sizing, size)
        if plan.setup.max_context_length() < needed:
            continue
        if best is None or (
            best.estimate.kv_starved
            and best.estimate.seconds > WORTH_SPLITTING * plan.estimate.seconds
        ):
            best = plan
    return best and plan_layout(request, best.setup.tensor_parallel)


def require_plan(request: PlanRequest) -> Plan:
    prompt, context_length = (
        max(part.prompt_tokens for part in request.workload),
        request.shape.context_length,
    )
    if prompt >= context_length:
        raise ConfigError(
            f"A prompt of {prompt:,.0f} tokens overflows the model's context length of "
            f"{context_length:,}."
        )
    if plan := best_plan(request):
        return plan
    unconstrained = _without(
        request, "tensor_parallel_size", "gpu_memory_utilization", "max_model_len"
    )
    fixes = []
    if best_plan(unconstrained):
        fixes.append("leaving tensor_parallel_size, gpu_memory_utilization and max_model_len unset")
    else:
        more = (
            n
            for n in (2, 4, 8)
            if n > unconstrained.num_gpus and best_plan(replace(unconstrained, num_gpus=n))
        )
        fixes += [f"{count}×{unconstrained.gpu.name}" for count in list(more)[:1]]
        for method, label in (("fp8", "FP8 weights"), ("awq", "4-bit AWQ or GPTQ weights")):
            if not unconstrained.shape.quantised and best_plan(
                _with(unconstrained, {"quantization": method})
            ):
                fixes.append(f"{label}, which can change a score")
    larger = "larger GPUs"
    if request.num_gpus > MOST_TENSOR_PARALLEL:
        larger += (
            f", or perhaps with a tensor_parallel_size above {MOST_TENSOR_PARALLEL}, "
            "the largest that the planner tries"
        )
    raise ConfigError(
        f"The model does not fit: {request.shape.weight_bytes / 2**30:.1f} GiB of weights and a "
        f"sequence of {longest_sequence(request.workload):,} tokens, on {request.num_gpus}×"
        f"{request.gpu.name}. It would fit with {'; or '.join(fixes) or larger}."
    )


def levers(request: PlanRequest, plan: Plan) -> list[Lever]:
    found = []
    for name, how, changes_score, changed in _variations(request):
        if (other := best_plan(changed)) is not None:
            gain = plan.estimate.seconds / other.estimate.seconds
            found.append(Lever(name, how, gain, changes_score, other.setup.kv_tokens))
    return sorted(
        (lever for lever in found if lever.gain >= WORTH_LISTING), key=lambda lever: -lever.gain
    )


def pooling_gain(plan: Plan, workload: Workload) -> float:
    return seconds_without_pool(plan.setup, workload) / plan.estimate.seconds


def _variations(request: PlanRequest) -> Iterator[tuple[str, str, bool, PlanRequest]]:
    for name in ("tensor_parallel_size", "gpu_memory_utilization", "max_num_seqs", *OUR_KWARGS):
        if name in request.engine:
            how = f"set {name}='auto'" if name == "tensor_parallel_size" else f"remove {name}"
            yield f"let fastvllm choose {name}", how, False, _without(request, name)
    if not request.extensible:
        newer = replace(request, extensible=True)
        how = f"install vLLM {NEWEST_TESTED_VLLM}"
        yield "speculative decoding and packing", how, False, newer
    twice = replace(_without(request, "tensor_parallel_size"), num_gpus=2 * request.num_gpus)
    yield "twice the GPUs", f"{twice.num_gpus}×{twice.gpu.name}", False, twice

    weights = {} if request.shape.quantised else FP8_WEIGHTS
    if weights:
        yield "FP8 weights", "quantization='fp8'", True, _with(request, weights)
    if request.gpu.fp8 and request.shape.kv_bytes_each > 1:
        how = ", ".join(f"{name}='fp8'" for name in weights | FP8_KV)
        name = "FP8 weights and KV cache" if weights else "FP8 KV cache"
        yield name, how, True, _with(_without(request, PACK_KV), weights | FP8_KV)
    for budget in (16384, 8192):
        shorter = replace(
            request, workload=[part.limited_to(budget + 1024) for part in request.workload]
        )
        yield f"a thinking budget of {budget:,}", f"reasoning=dict(budget={budget})", True, shorter


def _with(request: PlanRequest, engine: Mapping[str, Any]) -> PlanRequest:
    return replace(request, engine={**request.engine, **engine})


def _without(request: PlanRequest, *names: str) -> PlanRequest:
    return replace(request, engine={k: v for k, v in request.engine.items() if k not in names})
