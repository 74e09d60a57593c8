"""Tells vLLM to configure our drafter as it does its own `suffix` method."""

from opencompass_fastvllm.engine import internals


class VotingConfig(internals.SuffixSpeculatorConfig):
    speculator_class = f"{__package__}.speculator.VotingSpeculator"
