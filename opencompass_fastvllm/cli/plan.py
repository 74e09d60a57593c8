"""`fastvllm plan`: why a run will be slow, and how to set it up."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from opencompass_fastvllm import credentials
from opencompass_fastvllm.checkpoints import hubs, remote_code
from opencompass_fastvllm.cli.model_flags import trust_option
from opencompass_fastvllm.cli.plan_output import as_json, show
from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.planning import gpus, workloads
from opencompass_fastvllm.planning.as_it_stands import as_it_stands
from opencompass_fastvllm.planning.from_config import engine_of, workload_of
from opencompass_fastvllm.planning.plan import require_plan
from opencompass_fastvllm.planning.request import PlanRequest
from opencompass_fastvllm.planning.shapes import read_config
from opencompass_fastvllm.replicas.installed import gpu_build, takes_extensions
from opencompass_fastvllm.settings.model import ModelSettings
from opencompass_fastvllm.storage.report import read_report
from opencompass_fastvllm.storage.run_folder import find_reports
from opencompass_fastvllm.workflows.config import conversion
from opencompass_fastvllm.workflows.config.files import read_plain, recipes
from opencompass_fastvllm.workflows.evaluation.model import code_needed
from opencompass_fastvllm.workflows.past_workload import workload_of_report

PROMPT_SLACK = 1024
COUNT = click.IntRange(min=1)
SIZE = click.FloatRange(min=1)


@click.command()
@click.argument("model", metavar="MODEL_OR_CONFIG")
@click.option("--gpus", "gpus_text", metavar="2xL20", help="Default: this machine's GPUs.")
@click.option("--gpu-memory", type=SIZE, metavar="GIB", help="Memory of a GPU that is not listed.")
@click.option("--gpu-bandwidth", type=SIZE, metavar="GB/S", help="That GPU's memory bandwidth.")
@click.option("--gpu-tflops", type=SIZE, metavar="N", help="That GPU's dense bfloat16 speed.")
@click.option(
    "--workload",
    type=click.Choice(list(workloads.PRESETS)),
    help="Default: the config's datasets, or aime (AIME × 8, at QwQ's lengths).",
)
@click.option(
    "--report", type=click.Path(exists=True, path_type=Path), help="Use a past run's lengths."
)
@click.option("--samples", type=COUNT, help="Change the workload's number of samples.")
@click.option("--prompt-tokens", type=COUNT, help="Change the text tokens per prompt.")
@click.option(
    "--image-tokens", type=click.IntRange(min=0), help="Change the image tokens per prompt."
)
@click.option("--output-tokens", type=COUNT, help="Change the mean output length.")
@click.option("--max-out-len", type=COUNT, help="The output limit.  [default: 32768]")
@trust_option
@click.option("--json", "json_wanted", is_flag=True, help="Print JSON.")
def plan(model: str, gpus_text: str | None, json_wanted: bool, **flags: Any) -> None:
    """Estimate memory and time, and recommend settings. No GPU or weights are needed.

    MODEL_OR_CONFIG is a model's folder or hub name, an OpenCompass config, or a recipe.

    \b
      fastvllm plan Qwen/QwQ-32B --gpus 2xL20
      fastvllm plan Qwen/Qwen3-VL-4B-Instruct --gpus H20 --workload images
    """
    count, gpu = _gpus_from_flags(gpus_text, flags)
    results = []
    for original, datasets, infer in _models(model):
        convert = conversion.BY_CLASS.get(str(original.get("type")).rpartition(".")[2])
        entry = convert(original) if convert else original
        if flags["trust_remote_code"]:
            engine = {**(entry.get("model_kwargs") or {}), "trust_remote_code": True}
            entry = {**entry, "model_kwargs": engine}
        config = _read_config(ModelSettings.parse(entry), "type" in original)
        entry = credentials.masked(entry)
        settings = ModelSettings.parse(entry)
        workload = _workload(settings, datasets, flags)
        # Prompts vary about their mean, and too short a context length truncates outputs.
        context_needed = workloads.longest_sequence(workload) + PROMPT_SLACK
        extensible = takes_extensions() or not gpu_build()  # with no GPU build, assume the newest
        request = PlanRequest(
            config, gpu, count, workload, engine_of(settings), context_needed, extensible
        )
        if flags["max_out_len"]:
            entry = {**entry, "max_out_len": flags["max_out_len"]}
        best, unedited = require_plan(request), None
        if "type" in original:
            unedited = as_it_stands(request, original, infer, best.setup.tensor_parallel)
        results.append((entry, request, best, unedited))
    if json_wanted:
        first, *others = (as_json(*result) for result in results)
        click.echo(json.dumps(first | ({"other_models": others} if others else {}), indent=2))
        return
    for result in results:
        show(*result)


def _read_config(model: ModelSettings, from_a_config: bool) -> dict[str, Any]:
    """Read config.json, which runs no code, and say if a run of this model would have to."""
    with hubs.signed_in(model.engine.get("hf_token")):
        is_trusted = model.engine.get("trust_remote_code", from_a_config)
        if not is_trusted and (file := code_needed(model.path, model.engine, False)):
            click.echo(remote_code.needs_trust(model.path, file), err=True)
        return read_config(model.path, model.revision)


def _gpus_from_flags(text: str | None, flags: Mapping[str, Any]) -> tuple[int, gpus.GpuSpec]:
    described = {
        "memory_mib": flags["gpu_memory"] and flags["gpu_memory"] * 1024,
        "gigabytes_per_second": flags["gpu_bandwidth"],
        "teraflops": flags["gpu_tflops"],
    }
    if not all(math.isfinite(value) for value in described.values() if value):
        raise ConfigError("--gpu-memory, --gpu-bandwidth and --gpu-tflops must be numbers.")
    if text or all(described.values()):
        only_a_count = text and text.isdecimal() and len(text) < 3
        count, name = gpus.split_count(f"{text}xGPU" if only_a_count else text or "GPU")
        gpu = gpus.find_gpu(name) or gpus.GpuSpec(name, 0, 0, 0)
    elif local := gpus.local_gpus():
        count, gpu = len(local), gpus.tightest(local)
    else:
        raise ConfigError("This machine shows no NVIDIA GPU. Name the GPUs, as in --gpus 2xL20.")
    gpu = replace(gpu, **{key: value for key, value in described.items() if value})
    if not (gpu.memory_mib and gpu.gigabytes_per_second and gpu.teraflops):
        raise gpus.unknown_gpu(gpu.name)
    return count, gpu


def _models(name: str) -> Iterator[tuple[Mapping[str, Any], list[Any], Mapping[str, Any]]]:
    """Yield each local model with the config's datasets and its `infer`."""
    if not name.endswith(".py") and (name not in recipes() or Path(name).exists()):
        yield {"path": name}, [], {}
        return
    config = read_plain(name)
    models = [model for model in config.get("models", ()) if "path" in model and "key" not in model]
    if not models:
        raise ConfigError(f"{name} has no local model in `models`. Give a config that has one.")
    for model in models:
        yield model, config.get("datasets") or [], config.get("infer") or {}


def _workload(
    model: ModelSettings, datasets: list[Any], flags: Mapping[str, Any]
) -> workloads.Workload:
    if flags["report"] and flags["workload"]:
        raise click.UsageError("Give --report or --workload, and not both.")
    if flags["report"]:
        parts = workload_of_report(read_report(find_reports(flags["report"])[0]))
    elif datasets and not flags["workload"]:
        parts = workload_of(model, datasets)
    else:
        parts = [workloads.PRESETS[flags["workload"] or "aime"]]
    return [_with_flags(part, flags) for part in parts]


def _with_flags(part: workloads.Part, flags: Mapping[str, Any]) -> workloads.Part:
    images = part.image_tokens if flags["image_tokens"] is None else flags["image_tokens"]
    text = flags["prompt_tokens"] or part.prompt_tokens - part.image_tokens
    part = replace(
        part,
        samples=flags["samples"] or part.samples,
        prompt_tokens=text + images,
        image_tokens=images,
    )
    if mean := flags["output_tokens"]:
        short = mean < workloads.FIXED_BELOW
        output_limit = (
            max(2 * mean, workloads.PRESETS["images"].output_limit)
            if short
            else max(mean, part.output_limit)
        )
        part = replace(
            part, name="your job", lengths=workloads.spread(mean), output_limit=output_limit
        )
    return part.limited_to(flags["max_out_len"] or part.output_limit)
