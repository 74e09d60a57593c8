"""N-gram speculation: what it yields, and where we trust it. docs/plan.md has the reasons."""

import math
from collections.abc import Mapping
from typing import Any

from opencompass_fastvllm.planning.gpus import Card
from opencompass_fastvllm.planning.shapes import Shape
from opencompass_fastvllm.planning.workloads import Workload

SETTING = "speculative_config"
SPELLINGS = (SETTING, "spec_method", "spec_model", "spec_tokens")
NGRAMS = {
    "method": "ngram", "num_speculative_tokens": 4, "prompt_lookup_min": 2, "prompt_lookup_max": 4,
}  # fmt: skip
# vLLM reserves memory for one draft a sequence, so the other three must fit in what is spare.
MOST_SEQUENCES = 128
DRAFTED_A_STEP = 2.35
# Output lengths are guessed, and under a lower cap or budget they cannot be long.
LONG_CAP = 16384
# vLLM refuses these with drafts, or they are reported to break, or we have not measured them.
CLASHING_KWARGS = (
    "async_scheduling", "attention_backend", "attention_config", "enable_lora", "logits_processors",
)  # fmt: skip
HARMLESS_SAMPLING = {
    "do_sample", "eos_token_id", "max_new_tokens", "max_tokens", "n", "num_return_sequences",
    "seed", "skip_special_tokens", "stop", "stop_token_ids", "temperature", "top_k", "top_p",
}  # fmt: skip


def tokens_a_step(length: float) -> float:
    """Over a whole output of QwQ's. The more it has said, the more it repeats."""
    return min(1.6, 1 + 0.08 * math.log2(max(1, length / 90)))


def is_on(engine: Mapping[str, Any]) -> bool:
    setting = engine.get(SETTING)
    return isinstance(setting, Mapping) and setting.get("method") == NGRAMS["method"]


def allows_sampling(sampling: Mapping[str, Any]) -> bool:
    return all(
        name in HARMLESS_SAMPLING or not value or (name, value) == ("repetition_penalty", 1)
        for name, value in sampling.items()
    )


def suits_the_job(shape: Shape, workload: Workload) -> bool:
    is_plain = not (shape.vision_parameters or shape.expert_parameters or shape.sliding)
    return is_plain and max(part.cap for part in workload) >= LONG_CAP


def may_be_chosen(card: Card, given: Mapping[str, Any]) -> bool:
    return (
        card.hopper
        and not given.keys() & set(SPELLINGS)
        and not any(given.get(name) for name in CLASHING_KWARGS)
        and (given.get("max_num_seqs") or 0) <= MOST_SEQUENCES
    )
