"""The planner's input: a model, its GPUs and a workload."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from opencompass_fastvllm.planning.gpus import GpuSpec
from opencompass_fastvllm.planning.shapes import Shape, shape_of
from opencompass_fastvllm.planning.workloads import Workload
from opencompass_fastvllm.settings.extensions import PACK_KV

SAMPLES_PER_GPU = 512


@dataclass(frozen=True)
class PlanRequest:
    config: Mapping[str, Any]  # the model's config.json
    gpu: GpuSpec
    num_gpus: int
    workload: Workload
    engine: Mapping[str, Any]  # the user's model_kwargs, which the planner never changes
    # The longest prompt plus its output limit, if known.
    context_needed: int | None = None
    # Whether vLLM is 0.35 or later, and so can load our drafter, attention and packed formats.
    extensible: bool = True
    # Settings that we must not choose, because an engine has failed with them.
    avoid: frozenset[str] = frozenset()

    @cached_property
    def shape(self) -> Shape:
        return shape_of(self.config, self.engine)

    @cached_property
    def shape_with_packed_kv(self) -> Shape:
        return shape_of(self.config, {**self.engine, PACK_KV: True})

    @cached_property
    def full_workload(self) -> Workload:
        """The workload at a fixed size, so a trial gets its full run's settings."""
        samples = SAMPLES_PER_GPU * self.num_gpus
        return [replace(part, samples=samples, repeats=1) for part in self.workload]

    @cached_property
    def workload_at_limit(self) -> Workload:
        """The worst case, in which every output runs to its limit."""
        context_length = self.shape.context_length
        return [
            replace(
                part, lengths=[max(1, min(part.output_limit, context_length - part.prompt_tokens))]
            )
            for part in self.full_workload
        ]
