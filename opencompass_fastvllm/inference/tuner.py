"""Applies the planner to a run: chooses the engines' settings, and falls back if they fail."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from opencompass_fastvllm.inference.machines import Machine
from opencompass_fastvllm.planning import fast_path, speculation, workloads
from opencompass_fastvllm.planning.estimate import seconds_without_pool
from opencompass_fastvllm.planning.fallbacks import with_fallbacks
from opencompass_fastvllm.planning.from_config import workload_of
from opencompass_fastvllm.planning.plan import Plan, levers, plan_layout
from opencompass_fastvllm.planning.request import PlanRequest
from opencompass_fastvllm.planning.shapes import Unsized, read_config
from opencompass_fastvllm.planning.words import BOTTLENECKS, duration
from opencompass_fastvllm.pool.sample import GenerationSpec
from opencompass_fastvllm.prompts.inputs import Input
from opencompass_fastvllm.replicas.faults import Fault, last_cause
from opencompass_fastvllm.replicas.protocol import Died
from opencompass_fastvllm.settings.engine import EngineSpec
from opencompass_fastvllm.settings.extensions import (
    ATTENTION,
    OLD_VLLM,
    OUR_KWARGS,
    SPECULATION,
    ours_among,
    uses_our_attention,
)
from opencompass_fastvllm.settings.model import ModelSettings

log = logging.getLogger(__name__)
ASSUMED_IMAGE_TOKENS = 760
ASSUMED_ANSWER_TOKENS = 400
# With these, the model in memory is not the one in config.json.
OPAQUE_KWARGS = ("cpu_offload_gb", "hf_overrides", "pipeline_parallel_size")


class Tuner:
    """Chooses the settings once, when the first replica starts, from what is known by then.

    No choice depends on the number of rows or on any row but the first, so a trial of a few rows
    runs on the settings of its full run.
    """

    def __init__(
        self,
        spec: EngineSpec,
        replicas: int,
        inspect_machine: Callable[[], Machine],
        estimates: bool = True,
    ) -> None:
        self._estimates = estimates
        self._spec = spec
        self._replicas = replicas
        self._inspect_machine = inspect_machine
        self.forget()

    def forget(self) -> None:
        """Reset all choices, since the next engines may serve a model with other output limits."""
        self._parts: dict[str, workloads.Part] = {}
        self._is_pooled = False
        self._fallbacks: list[dict[str, Any]] = []
        self._chosen: dict[str, Any] | None = None
        self._started_with: dict[int, Mapping[str, Any]] = {}
        self._crashes: Counter[int] = Counter()
        # By setting, why each unused speed-up is off.
        self.left_off: dict[str, str] = {}

    def expect(self, model: ModelSettings, datasets: Sequence[Any]) -> None:
        if self._chosen is None:
            self._parts = {part.name: part for part in workload_of(model, datasets)}
            self._is_pooled = model.layout is not None

    def see(self, name: str, first: Input, generation: GenerationSpec, samples: int) -> None:
        """Record a dataset's first real prompt, and how many samples it still has to generate."""
        if self._chosen is not None or not samples:
            return
        image_tokens = len(first.media.images) * ASSUMED_IMAGE_TOKENS if first.media else 0
        part = replace(
            workloads.guess(name, generation.output_limit, samples),
            prompt_tokens=len(first.tokens) + image_tokens,
            image_tokens=image_tokens,
            repeats=self._parts[name].repeats if name in self._parts else 1,
        )
        if image_tokens and not generation.rules.thinking.opened_by_prompt:
            part = part.shortened(ASSUMED_ANSWER_TOKENS)
        self._parts[name] = part

    def tuned(self, spec: EngineSpec, replica: int = 0) -> EngineSpec:
        """Return the spec that this replica starts with, including the chosen settings."""
        if self._chosen is None:
            self._chosen, machine = {}, self._inspect_machine()
            try:
                self._chosen = self._choose(machine)
            except Unsized as error:
                reason = f"the planner cannot size this model. {error}".rstrip(".")
                self._choose_nothing(reason, machine)
            for line in fast_path.explain(self.left_off):
                log.info("%s", line, extra={"relayed": True})
        self._started_with[replica] = self._chosen
        return replace(spec, kwargs={**spec.kwargs, **self._chosen}) if self._chosen else spec

    @property
    def chosen(self) -> Mapping[str, Any]:
        return self._chosen or {}

    def retune_after_crash(self, replica: int, death: Died, started: bool) -> bool:
        """Fall back from the chosen settings if they may have caused a crash.

        Return whether the replica has other settings to restart with.
        """
        chosen = self._started_with.get(replica)
        if not chosen or not death.of_engine:
            return False
        # A fallback would hide the first fault, since without packing vLLM may run with weights
        # missing. It would load the weights again only to meet the second.
        if death.fault in (Fault.MISSING_WEIGHTS, Fault.SHARED_MEMORY_FULL):
            return False
        self._crashes[replica] += 1
        # A crash has many causes, so an engine that has worked keeps our kernels after its first.
        is_suspect = self._crashes[replica] > 1 if ours_among(chosen) else SPECULATION in chosen
        if started and not is_suspect and death.fault is not Fault.OUT_OF_MEMORY:
            return False
        if chosen == self._chosen:  # otherwise another replica has already caused the fallback
            self._fall_back(chosen, death.cause)
        return True

    def _fall_back(self, failed: Mapping[str, Any], cause: str) -> None:
        """Switch to the next fallback.

        vLLM's defaults come last, because they often cannot hold a long context.
        """
        self._chosen = self._fallbacks.pop(0) if self._fallbacks else {}
        kept = {*self._chosen, ATTENTION} if uses_our_attention(self._chosen) else {*self._chosen}
        dropped = [name for name in fast_path.NAMES if name in failed.keys() - kept]
        self.left_off |= dict.fromkeys(dropped, f"{fast_path.FAILED} ({last_cause(cause)})")
        self.left_off = {key: why for key, why in self.left_off.items() if key not in self._chosen}
        without = " or ".join(fast_path.NAMES[name] for name in dropped)
        log.warning(
            "The engine failed with the settings that we chose, %s, so it now starts %s.\n%s",
            *(failed, f"without {without}" if dropped else "on vLLM's defaults", cause),
        )

    def _choose(self, machine: Machine) -> dict[str, Any]:
        given = self._spec.kwargs
        opaque = [name for name in OPAQUE_KWARGS if given.get(name) not in (None, 0, 1)]
        if not machine.gpus:
            return self._choose_nothing(machine.why_no_gpus, machine)
        if speculation.is_given(given) and not machine.extensible:
            # That vLLM reserves too little memory for speculative decoding, so keep its defaults.
            return self._choose_nothing(OLD_VLLM, machine)
        if opaque:
            reason = f"with {opaque[0]}, the planner cannot size the model"
            return self._choose_nothing(reason, machine)
        size = given.get("tensor_parallel_size", 1)
        machine = machine._replace(gpus=machine.gpus[: size * self._replicas])
        workload = list(self._parts.values()) or [workloads.PRESETS["math"]]
        config = read_config(self._spec.path, given.get("revision"))
        request = machine.plan_request(config, workload, {**given, "tensor_parallel_size": size})
        request = replace(request, num_gpus=size * self._replicas)
        plan, *fallbacks = with_fallbacks(request, plan_layout(request, size))
        for name, choice in plan.choices.items():
            log.info("Chose %s=%s: %s.", name, choice.value, choice.reason)
        if self._estimates and machine.gpus[0].teraflops and self._parts and plan.setup.kv_tokens:
            self._log_estimate(request, plan)
        self._fallbacks = [fallback.chosen for fallback in fallbacks]
        self.left_off = dict(plan.left_off)
        return plan.chosen

    def _choose_nothing(self, reason: str, machine: Machine) -> dict[str, Any]:
        given, speculates = self._spec.kwargs, speculation.is_given(self._spec.kwargs)
        needs_our_attention = speculates and not all(gpu.hopper for gpu in machine.gpus)
        is_off = {
            SPECULATION: not speculates,
            ATTENTION: needs_our_attention and not given.get(ATTENTION),
            **{name: not given.get(name) for name in OUR_KWARGS},
        }
        self.left_off = {name: reason for name, off in is_off.items() if off}
        return {}

    def _log_estimate(self, request: PlanRequest, plan: Plan) -> None:
        without_pool = seconds_without_pool(plan.setup, request.workload)
        log.info(
            "Estimated time: %s, at a reasoning model's output lengths. The bottleneck is %s.",
            duration(plan.estimate.seconds if self._is_pooled else without_pool),
            BOTTLENECKS[plan.estimate.bottleneck],
        )
        for lever in [lever for lever in levers(request, plan) if "GPUs" not in lever.name][:1]:
            risk = "can change the score" if lever.changes_score else "keeps the score"
            log.info(
                "Biggest unused speed-up: %s (%s), about %.1f×; it %s.",
                *(lever.name, lever.how, lever.gain, risk),
            )
