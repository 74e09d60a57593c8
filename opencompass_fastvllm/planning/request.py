"""What the planner is asked."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from opencompass_fastvllm.planning.gpus import Card
from opencompass_fastvllm.planning.shapes import Shape, shape_of
from opencompass_fastvllm.planning.workloads import Workload

SAMPLES_A_GPU = 512


@dataclass(frozen=True)
class PlanRequest:
    config: Mapping[str, Any]  # the model's config.json
    card: Card
    cards: int
    workload: Workload
    engine: Mapping[str, Any]  # what the user has set, which stays
    # The longest prompt and its output limit, if the user has told us.
    window_needed: int | None = None
    # Whether vLLM is 0.35 or later, and so takes our drafter, attention and packed weights.
    extensible: bool = True
    # Settings that we must not choose, because an engine has failed with them.
    avoid: frozenset[str] = frozenset()

    @cached_property
    def shape(self) -> Shape:
        return shape_of(self.config, self.engine)

    @cached_property
    def full_workload(self) -> Workload:
        """What settings are chosen for. It has no count of rows, so a trial gets its run's."""
        return [replace(part, samples=SAMPLES_A_GPU * self.cards) for part in self.workload]

    @cached_property
    def workload_at_limit(self) -> Workload:
        """Every output runs to its limit. Nothing tells us beforehand that a model's will not."""
        window = self.shape.window
        return [
            replace(part, lengths=[max(1, min(part.cap, window - part.prompt_tokens))])
            for part in self.full_workload
        ]
