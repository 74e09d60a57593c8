"""Finds tensors that a checkpoint lacks.

vLLM would run with uninitialised memory in their place.
"""

import contextlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from opencompass_fastvllm.checkpoints import hubs
from opencompass_fastvllm.checkpoints.contents import read_model_config
from opencompass_fastvllm.checkpoints.fingerprint import weight_files
from opencompass_fastvllm.errors import ConfigError, some_of

# In these families every layer of the language model has the same tensors.
UNIFORM_FAMILIES = {"llama", "mistral", "qwen2", "qwen2_vl", "qwen2_5_vl", "qwen3", "qwen3_vl"}
LAYER_TENSOR = re.compile(
    r"((?:model\.|language_model\.)*layers)\.(\d+)\.((?:self_attn|mlp)\.\w+_proj)(\..+)"
)


def missing_tensors(folder: Path) -> list[str]:
    """Return the tensors that only some layers have, and any missing embedding or untied head."""
    config = read_model_config(folder) if (folder / "config.json").exists() else {}
    text = {**config, **(config.get("text_config") or {})}
    if config.get("model_type") not in UNIFORM_FAMILIES:
        return []
    names: list[str] = []
    for file in (file for file in weight_files(folder) if file.suffix == ".safetensors"):
        with safe_open(file, framework="numpy") as tensors:
            names += tensors.keys()
    # A quantised checkpoint may keep some layers in another form, so there only modules count.
    is_quantised = "quantization_config" in text
    parts = {
        (found[1], int(found[2]), found[3] + ("" if is_quantised else found[4]))
        for found in filter(None, map(LAYER_TENSOR.fullmatch, names))
        if is_quantised or found[4] in (".weight", ".bias")
    }
    layers = text.get("num_hidden_layers", 0)
    # later layers may be multi-token prediction heads
    parts = {part for part in parts if part[1] < layers}
    missing = [
        f"{stack}.{layer}.{part}"
        for stack, part in sorted({(stack, part) for stack, _, part in parts})
        for layer in range(layers)
        if (stack, layer, part) not in parts
    ]
    is_tied = config.get("tie_word_embeddings") or text.get("tie_word_embeddings", True)
    wanted = ["embed_tokens"] if is_tied else ["embed_tokens", "lm_head"]
    return missing + [
        module for module in wanted if parts and not any(module in name for name in names)
    ]


def refuse_missing_tensors(path: str, engine: Mapping[str, Any]) -> None:
    missing: list[str] = []
    is_read = engine.get("load_format") in (None, "auto", "hf", "safetensors")
    if is_read and not engine.get("hf_overrides"):
        # vLLM reports these itself
        with contextlib.suppress(ConfigError, OSError, SafetensorError):
            missing = missing_tensors(hubs.locate(path, engine.get("revision")))
    if missing:
        raise ConfigError(lacks_weights(missing))


def lacks_weights(names: Sequence[str]) -> str:
    return (
        f"The checkpoint lacks weights for {some_of(names)}, so its scores would be wrong. Save, "
        "merge or download it again."
    )
