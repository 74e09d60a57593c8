"""Registers our drafter, attention backend and packed formats in each of vLLM's processes."""

import os
import sys
from collections.abc import Mapping
from typing import Any

import torch

from opencompass_fastvllm.engine import internals, kv_groups, tuning_cache
from opencompass_fastvllm.files import write_text
from opencompass_fastvllm.settings.extensions import (
    ATTENTION,
    DRAFTER,
    PACK,
    PACK_KV,
    PACKED,
    uses_our_attention,
)

# What the extensions in this process have measured, for the report.
figures: dict[str, float] = {}


class Figures(kv_groups.Reader):
    """A vLLM worker extension, whose methods the driver calls through `collective_rpc`."""

    def fastvllm_figures(self) -> dict[str, float]:
        return figures

    def fastvllm_assume_cheap_drafts(self, assume: bool) -> None:
        if hasattr(budget := self.model_runner.adaptive_verification, "assume_cheap_drafts"):
            budget.assume_cheap_drafts(assume)

    @torch.inference_mode()
    def fastvllm_forget_requests(self) -> None:
        if speculator := self.model_runner.speculator:
            speculator.reset_state()


class PackedCacheType:
    """The `kv_cache_dtype` of a packed cache, as vLLM asks for it."""

    name = PACKED

    def torch_dtype(self) -> torch.dtype:
        return torch.int16

    def quant_mode(self) -> Any:
        return internals.KVQuantMode.CUSTOM


def enabled(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Return vLLM's arguments with our extensions enabled.

    The plugin's entry point is written here, and not installed, so that no other vLLM loads it.
    """
    home = tuning_cache.folder() / "plugin"
    package = home / "fastvllm_engine-0.dist-info"
    write_text(package / "METADATA", "Name: fastvllm-engine\nVersion: 0\n")
    entry_point = f"[vllm.general_plugins]\nfastvllm = {__name__}:register\n"
    write_text(package / "entry_points.txt", entry_point)
    sys.path.append(str(home))  # multiprocessing passes sys.path on to its children
    os.environ["PYTHONPATH"] = os.pathsep.join(
        filter(None, [os.environ.get("PYTHONPATH"), str(home)])
    )
    if "VLLM_PLUGINS" in os.environ:  # vLLM then loads only the plugins listed there
        os.environ["VLLM_PLUGINS"] += ",fastvllm"
    arguments = {**kwargs, "worker_extension_cls": f"{__name__}.{Figures.__name__}"}
    if kwargs.get(PACK):
        arguments["quantization"] = PACKED
        if kwargs.get("load_format", "auto") in ("auto", "hf", "safetensors"):
            # vLLM checks for missing weights only in an unquantised model, unless asked.
            loader = kwargs.get("model_loader_extra_config") or {}
            arguments["model_loader_extra_config"] = {"enable_weights_track": True, **loader}
    if kwargs.get(PACK_KV):
        arguments["kv_cache_dtype"] = PACKED
    if uses_our_attention(kwargs):
        arguments[ATTENTION] = "CUSTOM"
        os.environ["FASTVLLM_SPLIT_ATTENTION"] = "1"
    return arguments


def register() -> None:
    from opencompass_fastvllm.engine.packed import method

    method.register()
    internals.register_speculative_method(DRAFTER, f"{__package__}.drafts.config.VotingConfig")
    if os.environ.get("FASTVLLM_SPLIT_ATTENTION"):  # vLLM has one place for a custom backend
        backend = f"{__package__}.attention.backend.SplitBackend"
        internals.register_backend(internals.AttentionBackendEnum.CUSTOM, backend)
        internals.register_kv_cache_dtype(PACKED)(PackedCacheType)
