"""Our drafter, as vLLM's model runner calls it."""

import zlib
from typing import Any

import torch

from opencompass_fastvllm.engine import internals
from opencompass_fastvllm.engine.drafts import budget
from opencompass_fastvllm.engine.drafts.kernel import Drafter
from opencompass_fastvllm.traces.drafting import TOKEN_BITS


class VotingSpeculator(internals.BaseSpeculator):
    def __init__(self, vllm_config: Any, device: torch.device, req_states: Any) -> None:
        if vllm_config.model_config.get_vocab_size() > 1 << TOKEN_BITS:
            raise ValueError(f"Our drafter holds vocabularies of up to {1 << TOKEN_BITS:,} tokens.")
        asked, self._requests = vllm_config.speculative_config, req_states
        self._drafter = Drafter(req_states.max_num_reqs, asked.num_speculative_tokens, device)
        self.enable_adaptive_verification = asked.enable_adaptive_verification
        self.draft_token_confidence_probs = self._drafter.chances
        budget.install(vllm_config)

    def init_cudagraph_manager(self, cudagraph_mode: object) -> None:
        """Do nothing: a single kernel needs no CUDA graph."""

    def capture(self) -> None:
        """Do nothing: a single kernel needs no CUDA graph."""

    def reset_state(self) -> None:
        self._drafter.forget()
        budget.forget_steps()

    def add_request(self, req_index: int, new_req_data: Any) -> None:
        # Hash the request's id, so that it still finds its own entries after a preemption.
        self._drafter.begin(req_index, zlib.crc32(new_req_data.req_id.encode()) >> 1 | 1)

    def propose(
        self, input_batch: Any, *_: object, dummy_run: bool = False, **__: object
    ) -> torch.Tensor:
        drafts = self._drafter.drafts[: input_batch.num_reqs]
        if not dummy_run:
            texts, lengths = self._requests.all_token_ids.gpu, self._requests.total_len.gpu
            self._drafter.draft(texts, lengths, input_batch.idx_mapping)
            # Requests race to write the table, and every rank must verify the same draft tokens.
            internals.get_tp_group().broadcast(drafts, src=0)
        return drafts
