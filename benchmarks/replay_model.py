"""For vLLM before 0.35: a Qwen2 that does all its arithmetic, then emits the scripted token.

Each script has token ids of its own, so a token and its position fix the next token. With no
state to keep, replay survives preemption and continuation, and vLLM keeps its fastest runner.
"""

from pathlib import Path

import torch
from vllm.model_executor.models.qwen2 import Qwen2ForCausalLM

DIGIT_BASE = 128  # exact in bfloat16
DIGITS = 3


class ReplayQwen2(Qwen2ForCausalLM):
    def __init__(self, *, vllm_config, prefix: str = "") -> None:
        super().__init__(vllm_config=vllm_config, prefix=prefix)
        device = self.model.norm.weight.device
        tables = torch.load(Path(vllm_config.model_config.model, "replay.pt"), map_location=device)
        self.script_offset, self.script_tokens = tables["offset"], tables["tokens"]
        self.places = DIGIT_BASE ** torch.arange(DIGITS, device=device)

    def forward(self, input_ids, positions, intermediate_tensors=None, inputs_embeds=None):
        hidden = super().forward(input_ids, positions, intermediate_tensors, inputs_embeds)
        known = input_ids.long().clamp(0, len(self.script_offset) - 1)
        index = (self.script_offset[known] + positions).clamp(0, len(self.script_tokens) - 1)
        # Only hidden states reach compute_logits, so they carry the next token.
        hidden[:, :DIGITS] = self.script_tokens[index, None] // self.places % DIGIT_BASE
        return hidden

    def compute_logits(self, hidden_states):
        logits = super().compute_logits(hidden_states)
        token = (hidden_states[:, :DIGITS].long() * self.places).sum(-1, keepdim=True)
        return logits.scatter_(1, token.clamp(0, logits.shape[1] - 1), 100.0)
