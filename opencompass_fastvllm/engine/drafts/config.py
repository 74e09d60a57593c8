"""Tells vLLM's every process that our drafter has the needs of its `suffix` one."""

from vllm.v1.worker.gpu.spec_decode.suffix.config import SuffixSpeculatorConfig


class VotingConfig(SuffixSpeculatorConfig):
    speculator_class = f"{__package__}.speculator.VotingSpeculator"
