"""Formats a plan as text or as JSON."""

import json
import shlex
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from rich.console import Console
from rich.table import Table

from opencompass_fastvllm.planning import fast_path, fp8_cache
from opencompass_fastvllm.planning.as_it_stands import AsItStands
from opencompass_fastvllm.planning.cache import Cache
from opencompass_fastvllm.planning.plan import (
    WORTH_LISTING,
    Plan,
    levers,
    plan_layout,
    pooling_gain,
)
from opencompass_fastvllm.planning.request import PlanRequest
from opencompass_fastvllm.planning.words import BOTTLENECKS, duration
from opencompass_fastvllm.settings.extensions import (
    EXTENSIBLE_VLLM,
    OUR_KWARGS,
    PACK,
    PACK_KV,
    SPECULATION,
    ours_among,
)
from opencompass_fastvllm.settings.offload import with_connector

Model = Mapping[str, Any]  # its entry in a config

REWRITTEN = {"abbr", "batch_size", "max_out_len", "model_kwargs", "path", "run_cfg", "type"}
CONFIG = """\
from opencompass.runners import LocalRunner
from opencompass_fastvllm import DataParallelPartitioner, FastInferTask, VLLMFastChat

models = [dict(
    type=VLLMFastChat, abbr={abbr!r}, path={path!r},
    model_kwargs=dict({kwargs}),
    max_out_len={output_limit}, run_cfg=dict(num_gpus={num_gpus}),
{kept}
)]
infer = dict(
    partitioner=dict(type=DataParallelPartitioner, num_worker={replicas}),
    runner=dict(type=LocalRunner, task=dict(type=FastInferTask)),
)"""


def engine_kwargs(request: PlanRequest, plan: Plan) -> dict[str, Any]:
    return {**request.engine, "tensor_parallel_size": plan.setup.tensor_parallel, **plan.chosen}


def config_text(model: Model, request: PlanRequest, plan: Plan) -> str:
    path = model["path"]
    kept = [f"    {key}={value!r}," for key, value in model.items() if key not in REWRITTEN]
    if not model.get("generation_kwargs"):
        kept.append("    # Add the model's generation_kwargs; without them decoding is greedy.")
    kwargs = engine_kwargs(request, plan)
    if SPECULATION in plan.choices:
        kept.append("    # The run turns on speculative decoding.")
    if plan.chosen.get(PACK):
        kept.append("    # The run packs the weights, losslessly, into 12 bits each.")
    if plan.chosen.get(PACK_KV):
        kept.append("    # The run packs the KV cache into 12 bits a number.")
    for name in {SPECULATION, *ours_among(kwargs)} & plan.chosen.keys():
        del kwargs[name]  # a run can fall back only from settings that it chose itself
    return CONFIG.format(
        kept="\n".join(kept),
        abbr=model.get("abbr") or path.rstrip("/").rpartition("/")[2].lower(),
        path=path,
        kwargs=", ".join(f"{key}={value!r}" for key, value in kwargs.items()),
        output_limit=model.get("max_out_len")
        or max(part.output_limit for part in request.workload),
        num_gpus=plan.setup.tensor_parallel,
        replicas=plan.setup.data_parallel,
    )


def serve_line(path: str, request: PlanRequest, plan: Plan) -> str:
    words = ["vllm", "serve", path]
    options = with_connector(engine_kwargs(request, plan))
    options["data_parallel_size"] = plan.setup.data_parallel
    for name in {*OUR_KWARGS, *ours_among(options)}:
        options.pop(name, None)
    for name, value in options.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{'' if value else 'no-'}{flag}")
        elif value is not None:
            words += [f"--{flag}", value if isinstance(value, str) else json.dumps(value)]
    return shlex.join(words)


def notes(request: PlanRequest, plan: Plan) -> list[str]:
    found, setup = [], plan.setup
    if setup.data_parallel == 1 < request.num_gpus:
        half = request.num_gpus // 2
        if not plan_layout(request, half).setup.kv_tokens:
            found.append(
                f"Data parallelism is impossible here: the weights do not fit on {half} of these "
                "GPUs, so there is no room for a second replica."
            )
    if idle := request.num_gpus - setup.tensor_parallel * setup.data_parallel:
        found.append(f"{idle} of the GPUs cannot make up a replica, and will stay idle.")
    if (gain := pooling_gain(plan, request.workload)) >= 1.05:
        found.append(
            f"This assumes one shared pool. A dataset at a time takes {gain:.1f}× as long."
        )
    if request.gpu.used_mib > 1024:
        found.append(f"Other processes hold {request.gpu.used_mib / 1024:.1f} GiB of a GPU.")
    if ours_among(plan.chosen):
        found.append(
            f"Our speculative decoding and packing need vLLM {EXTENSIBLE_VLLM} or later, "
            "and `vllm serve` has neither. Their gains are measured on an H100 and estimated for "
            "other GPUs; `fastvllm check` measures them on yours."
        )
    found += fast_path.explain(plan.left_off)
    if setup.shape.kv_is_overcounted:
        found.append("The model's sliding-window layers need less KV cache than is counted here.")
    elif setup.cache.bounded_bytes:
        found.append(
            "Not every layer keeps every token, so the KV tokens are those that fit in sequences "
            f"of the mean length, {setup.mean_length:,}."
        )
    found += fp8_cache.cautions(request.config, request.gpu, request.engine)
    harm = fp8_cache.harm_to(request.config)
    if (
        harm
        and harm not in found
        and any("KV cache" in lever.name for lever in levers(request, plan))
    ):
        found.append(harm)
    return found


def kv_cost(cache: Cache) -> str:
    words = f"{cache.growth_bytes / 1024:.0f} KiB"
    if cache.bounded_bytes:
        kind = "states" if cache.footprint.state else "sliding windows"
        words += f"; a sequence's {kind} take up to {cache.bounded_bytes / 2**20:,.0f} MiB"
    return words


def as_json(
    model: Model, request: PlanRequest, plan: Plan, unedited: AsItStands | None
) -> dict[str, Any]:
    path, setup = model["path"], plan.setup
    return {
        "model": path,
        "gpus": f"{request.num_gpus}x{request.gpu.name}",
        "tensor_parallel": setup.tensor_parallel,
        "data_parallel": setup.data_parallel,
        "weight_bytes": round(setup.weight_bytes * setup.tensor_parallel),
        "kv_bytes_per_token": round(setup.shape.cache().growth_bytes),
        "kv_tokens": setup.kv_tokens,
        "sequences_at_once": plan.estimate.sequences_at_once,
        "bottleneck": plan.estimate.bottleneck,
        "estimated_seconds": round(plan.estimate.seconds, 1),
        "seconds_as_it_stands": unedited and unedited.seconds and round(unedited.seconds, 1),
        "model_kwargs": engine_kwargs(request, plan),
        "levers": [
            lever._asdict() | {"gain": round(lever.gain, 2)} for lever in levers(request, plan)
        ],
        "notes": notes(request, plan),
        "config": config_text(model, request, plan),
        "serve": serve_line(path, request, plan),
    }


def show(model: Model, request: PlanRequest, plan: Plan, unedited: AsItStands | None) -> None:
    path = model["path"]
    console = Console(markup=False, highlight=False, emoji=False)
    setup, parts = plan.setup, request.workload
    samples = sum(part.samples for part in parts)
    names = ", ".join(part.name for part in parts[:3]) + ", …" * (len(parts) > 3)
    lengths = (
        f"{fmean(part.prompt_tokens for part in parts):,.0f} tokens in and "
        f"{sum(part.output_tokens for part in parts) / samples:,.0f} out"
    )
    replicas = "1 replica" if setup.data_parallel == 1 else f"{setup.data_parallel} replicas"
    weights = f"{setup.shape.weight_bytes / 2**30:.1f} GiB"
    if setup.packed:
        weights += f", packed into {setup.weight_bytes * setup.tensor_parallel / 2**30:.1f}"
    facts = Table.grid(padding=(0, 2))
    facts.add_row("workload", f"{names}: {samples:,} samples, {lengths}")
    facts.add_row("weights", weights)
    facts.add_row("KV per token", kv_cost(setup.shape.cache()))
    facts.add_row("layout", f"tensor parallel {setup.tensor_parallel} × {replicas}")
    facts.add_row("KV tokens", f"{setup.kv_tokens:,} per replica")
    facts.add_row("at once", f"{plan.estimate.sequences_at_once:,} sequences per replica")
    facts.add_row("bottleneck", BOTTLENECKS[plan.estimate.bottleneck])
    facts.add_row("estimated time", f"{duration(plan.estimate.seconds)}, plus start-up")
    if unedited and unedited.seconds:
        gain = unedited.seconds / plan.estimate.seconds
        than = f", so the plan is {gain:.1f}× as fast" if gain >= WORTH_LISTING else ""
        facts.add_row("as it stands", f"{duration(unedited.seconds)} ({unedited.how}){than}")
    elif unedited:
        facts.add_row("as it stands", f"no estimate: {unedited.how}")
    console.print(f"{path} on {request.num_gpus}×{request.gpu.name}", style="bold")
    console.print(facts, *notes(request, plan), sep="\n")

    found = levers(request, plan)
    for title, changes in (("that keep the score", False), ("that can change the score", True)):
        table = Table.grid(padding=(0, 2))
        for lever in (lever for lever in found if lever.changes_score == changes):
            kv = f" ({lever.kv_tokens:,} KV tokens)" if "FP8" in lever.name else ""
            table.add_row(f"{lever.gain:.1f}×", lever.name + kv, lever.how)
        if table.row_count:
            console.print(f"\nSpeed-ups {title} (estimated)", style="bold")
            console.print(table)

    console.print("\nSettings", style="bold")
    for name, choice in plan.choices.items():
        console.print(f"{name}={choice.value}: {choice.reason}")
    console.print(f"\n{config_text(model, request, plan)}\n", soft_wrap=True)
    console.print(f"{serve_line(path, request, plan)}\n", soft_wrap=True)
