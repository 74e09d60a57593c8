"""The names under which vLLM knows our drafter, attention backend and packed formats."""

from collections.abc import Mapping
from typing import Any

from opencompass_fastvllm.traces.drafting import DRAFTS

SPECULATION, ATTENTION = "speculative_config", "attention_backend"  # vLLM's, among model_kwargs
EXTENSIBLE_VLLM, NEWEST_TESTED_VLLM = "0.35.0", "0.36.0"
OLD_VLLM = f"vLLM is older than {EXTENSIBLE_VLLM}"
DRAFTER = "fastvllm"
OUR_DRAFTS = {
    "method": DRAFTER, "num_speculative_tokens": DRAFTS, "enable_adaptive_verification": True,
}  # fmt: skip
SPLIT_ATTENTION = "fastvllm"
HEAD_SIZES, FP8_CACHES = (64, 128), ("fp8", "fp8_e4m3")  # what our attention backend supports
OUR_KWARGS = PACK, PACK_KV = "pack_weights", "pack_kv"  # ours, among model_kwargs
PACKED = "fastvllm_packed"  # as vLLM's quantization, and as its kv_cache_dtype
# The values that these of vLLM's arguments may have beside a packed KV cache.
BESIDE_PACKED_KV = {
    ATTENTION: (SPLIT_ATTENTION,),
    "dtype": ("auto", "bfloat16"),
    "kv_cache_dtype": ("auto", "bfloat16"),
}


def draft_method(kwargs: Mapping[str, Any]) -> str | None:
    setting = kwargs.get(SPECULATION)
    return setting.get("method") if isinstance(setting, Mapping) else None


def uses_our_attention(kwargs: Mapping[str, Any]) -> bool:
    """Return whether the engine runs our attention backend, which a packed KV cache implies."""
    return kwargs.get(ATTENTION) == SPLIT_ATTENTION or bool(kwargs.get(PACK_KV))


def ours_among(kwargs: Mapping[str, Any]) -> set[str]:
    """Return the engine arguments that unmodified vLLM would not understand."""
    is_ours = {
        SPECULATION: draft_method(kwargs) == DRAFTER,
        ATTENTION: kwargs.get(ATTENTION) == SPLIT_ATTENTION,
        **{name: bool(kwargs.get(name)) for name in OUR_KWARGS},
    }
    return {name for name, ours in is_ours.items() if ours}
