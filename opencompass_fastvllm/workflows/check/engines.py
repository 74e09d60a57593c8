"""Configures and starts the two engines that a check compares."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from queue import SimpleQueue
from typing import Any

from opencompass_fastvllm.errors import ConfigError, EngineError
from opencompass_fastvllm.inference.machines import plan_here, this_machine
from opencompass_fastvllm.inference.pools import SCORING_KWARGS
from opencompass_fastvllm.inference.tuner import Tuner
from opencompass_fastvllm.planning import gpus, speculation
from opencompass_fastvllm.planning.from_config import workload_of
from opencompass_fastvllm.replicas.local import LocalReplica
from opencompass_fastvllm.replicas.protocol import Died, Event, ProbeReply, Ready
from opencompass_fastvllm.settings.engine import EngineSpec
from opencompass_fastvllm.settings.extensions import ATTENTION, OUR_KWARGS, SPECULATION
from opencompass_fastvllm.settings.model import ModelSettings
from opencompass_fastvllm.settings.offload import OFFLOAD_KV
from opencompass_fastvllm.workflows.evaluation.layout import lay_out
from opencompass_fastvllm.workflows.evaluation.model import Notify

# The run whose settings are checked.
TASK = "aime2024"
DATASETS = [{"abbr": TASK}]
TOP_TOKENS = 32
LOSSY_KWARGS = ("quantization", "quantization_config", "kv_cache_dtype", "dtype")
NOT_PLAIN_KWARGS = (
    *LOSSY_KWARGS, *speculation.SPECULATION_KWARGS, *OUR_KWARGS, ATTENTION, "attention_config",
    "calculate_kv_scales", OFFLOAD_KV,
)  # fmt: skip
TENSOR_PARALLEL = "tensor_parallel_size"


def with_a_layout(model: Mapping[str, Any], notify: Notify) -> dict[str, Any]:
    laid_out = {**model, "model_kwargs": dict(model["model_kwargs"])}
    if not (gpus.local_gpus() and isinstance(model["model_kwargs"].get(TENSOR_PARALLEL), int)):
        lay_out(laid_out, DATASETS, {}, notify)
    return laid_out


def plain_model(model: Mapping[str, Any], ranks: int, context_length: int) -> dict[str, Any]:
    """Return the model without our kernels or quantisation, on as many GPUs if it fits."""
    given = model["model_kwargs"]
    kwargs = {name: value for name, value in given.items() if name not in NOT_PLAIN_KWARGS}
    kwargs |= {SPECULATION: None, **dict.fromkeys(OUR_KWARGS, False), TENSOR_PARALLEL: ranks}
    kwargs |= {**SCORING_KWARGS, "max_model_len": context_length}
    plain = {**model, "model_kwargs": kwargs, "max_out_len_override": context_length // 2}
    if given.get("quantization") and gpus.local_gpus():
        settings = ModelSettings.parse(plain)
        try:
            plan_here(settings, workload_of(settings, DATASETS))
        except ConfigError:
            del kwargs[TENSOR_PARALLEL]
    try:
        return with_a_layout(plain, lambda _: None)
    except ConfigError as error:
        raise ConfigError(f"The check needs the unquantised model too. {error}") from error


def spec_of(model: Mapping[str, Any], tuned: bool) -> EngineSpec:
    """Return the spec with the settings that a run would choose if `tuned`, or vLLM's defaults."""
    settings = ModelSettings.parse(model)
    spec = settings.locate().spec
    if tuned:
        tuner = Tuner(spec, 1, this_machine, estimates=False)
        tuner.expect(settings, DATASETS)
        spec = tuner.tuned(spec)
    return replace(spec, kwargs={**spec.kwargs, "max_logprobs": TOP_TOKENS}, needs_self_test=False)


class RunningEngine:
    def __init__(self, name: str, replica: LocalReplica) -> None:
        self._name, self._replica = name, replica
        self._events: SimpleQueue[Event] = SimpleQueue()
        replica.start(self._events.put)
        self.capacity: Ready = self._wait_for(Ready)

    def call(self, function: str, *arguments: object) -> Any:
        """Call a function of the package `engine`, such as "probes:read", in the worker."""
        self._replica.call(f"opencompass_fastvllm.engine.{function}", *arguments)
        return self._wait_for(ProbeReply).value

    def _wait_for(self, kind: type) -> Any:
        while not isinstance(event := self._events.get(), kind):
            if isinstance(event, Died):
                raise EngineError(f"{self._name} failed:\n{event.cause}")
        return event


@contextlib.contextmanager
def running(name: str, spec: EngineSpec) -> Iterator[RunningEngine]:
    with contextlib.closing(LocalReplica(spec, {})) as replica:
        yield RunningEngine(name, replica)
