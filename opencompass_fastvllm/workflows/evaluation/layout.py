"""Choose where an evaluation's engines run, and estimate how long they will take."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.inference.machines import plan_here
from opencompass_fastvllm.planning import gpus
from opencompass_fastvllm.planning.from_config import workload_of
from opencompass_fastvllm.planning.plan import MOST_TENSOR_PARALLEL
from opencompass_fastvllm.planning.shapes import Unsized, read_config, shape_of
from opencompass_fastvllm.planning.words import duration
from opencompass_fastvllm.planning.workloads import ROOM_FOR_A_PROMPT
from opencompass_fastvllm.replicas.installed import gpu_build
from opencompass_fastvllm.settings.engine import EngineSpec
from opencompass_fastvllm.settings.model import ModelSettings
from opencompass_fastvllm.workflows.evaluation.model import Notify, context_length_of

# Most CPUs are slow in 16 bits, so a model this small runs in 32.
SMALL_MODEL_BYTES = 2 << 30
CPU_KV_BYTES = 2 << 30
# With these, an engine on a CPU starts in half a minute and not in three.
CPU_ENVIRONMENT = {"TORCHDYNAMO_DISABLE": "1", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
# On two busy cores, two threads that wait for each other are far slower than one.
ONE_THREAD = {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": "1"}


def lay_out(
    model: dict[str, Any], datasets: Sequence[Any], samples: Mapping[str, int], notify: Notify
) -> str:
    """Fill in the model's config, and estimate the time. `samples` has the known dataset sizes."""
    if servers := model.get("servers"):
        model["run_cfg"] = {"num_gpus": 0}
        notify(f"layout: the running servers {', '.join(servers)}")
        return "unknown, since a server's GPUs are not known"
    if devices := gpus.local_gpus():
        return _on_gpus(model, datasets, samples, devices, notify)
    if gpu_build():
        raise ConfigError(
            "This machine shows no GPU, and its vLLM needs one. Use --server URL, or install the "
            "CPU build as docs/install.md shows."
        )
    _on_cpu(model, notify)
    return "unknown on a CPU, which suits only a small model and a few rows"


def _on_gpus(
    model: dict[str, Any],
    datasets: Sequence[Any],
    samples: Mapping[str, int],
    devices: list[gpus.GpuSpec],
    notify: Notify,
) -> str:
    settings, engine = ModelSettings.parse(model), model["model_kwargs"]
    parts = workload_of(settings, datasets)
    workload = [replace(part, samples=samples.get(part.name, part.samples)) for part in parts]
    if engine.get("tensor_parallel_size") == "auto":
        del engine["tensor_parallel_size"]
    try:
        plan = plan_here(settings, workload)
        size, time = plan.setup.tensor_parallel, "unknown, since this GPU's speed is not known"
        if devices[0].teraflops:
            time = f"{duration(plan.estimate.seconds)} and start-up, at a reasoning model's lengths"
    except Unsized as error:  # a model of unknown size is most likely to fit on all GPUs
        size, time = (
            1 << min(len(devices), MOST_TENSOR_PARALLEL).bit_length() - 1,
            f"unknown. {error}",
        )
    engine.setdefault("tensor_parallel_size", size)
    each = EngineSpec(model["path"], engine).ranks
    model["run_cfg"] = {"num_gpus": each}
    notify(
        f"layout: tensor parallel {engine['tensor_parallel_size']} × {len(devices) // each} "
        f"on {len(devices)}×{devices[0].name}"
    )
    return time


def _on_cpu(model: dict[str, Any], notify: Notify) -> None:
    given = model["model_kwargs"]
    config = read_config(model["path"], given.get("revision"))
    needed = model["max_out_len_override"] + ROOM_FOR_A_PROMPT
    chosen: dict[str, Any] = {
        "enforce_eager": True,
        "gpu_memory_utilization": 0.2,  # of the host's memory, which vLLM requires to be free
        "kv_cache_memory_bytes": CPU_KV_BYTES,
        "max_model_len": min(needed, context_length_of(config, given) or needed),
    }
    with contextlib.suppress(Unsized):
        if shape_of(config, {}).weight_bytes < SMALL_MODEL_BYTES:
            chosen["dtype"] = "float32"
        shape = shape_of(config, chosen | given)
        context_bytes = shape.kv_bytes() * (chosen | given)["max_model_len"]
        chosen["kv_cache_memory_bytes"] = max(CPU_KV_BYTES, int(1.1 * context_bytes))
    model["model_kwargs"], model["run_cfg"] = chosen | given, {"num_gpus": 0}
    few_cores = len(os.sched_getaffinity(0)) <= 2
    for name, value in (CPU_ENVIRONMENT | (ONE_THREAD if few_cores else {})).items():
        os.environ.setdefault(name, value)
    notify("layout: one engine on the CPU, since no GPU is visible")
