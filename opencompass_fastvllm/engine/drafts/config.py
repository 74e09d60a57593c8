"""Tells vLLM's every process that our drafter has the needs of its `suffix` one."""

from opencompass_fastvllm.engine import internals


class VotingConfig(internals.SuffixSpeculatorConfig):
    speculator_class = f"{__package__}.speculator.VotingSpeculator"
