"""Reads a checkpoint's config and chat template, without loading the model or its tokenizer."""

import contextlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from opencompass_fastvllm.checkpoints.fingerprint import ADAPTER_CONFIG, weight_files
from opencompass_fastvllm.checkpoints.hubs import locate
from opencompass_fastvllm.errors import ConfigError

REASONING_NAME = re.compile(r"(?<![a-z0-9])r1(?![0-9])|qwq|think|reason|magistral", re.IGNORECASE)
VISION_KEY = re.compile(r"vision|visual|image|^mm_")
# vLLM picks these modes by architecture before it loads the tokenizer, so we must do the same.
TOKENIZER_MODES = {
    "DeepseekV32ForCausalLM": "deepseek_v32",
    "DeepseekV4ForCausalLM": "deepseek_v4",
    "DeepseekV4ForConditionalGeneration": "deepseek_v4",
    "DeepseekV41ForCausalLM": "deepseek_v41",
}


def read_model_config(folder: Path) -> dict[str, Any]:
    if not folder.is_dir():
        return {}
    try:
        return dict(json.loads((folder / "config.json").read_bytes()))
    except ValueError as error:
        raise ConfigError(f"{folder}/config.json is damaged ({error}). Fetch it again.") from None


def is_named_a_reasoner(path: str) -> bool:
    return bool(REASONING_NAME.search("/".join(Path(path).parts[-2:])))


def is_adapter(folder: Path) -> bool:
    """Return whether a folder holds only a LoRA adapter.

    Some trainers save the base model's config.json beside an adapter, so that file proves nothing.
    """
    has_full_weights = any(not file.name.startswith("adapter_") for file in weight_files(folder))
    is_a_model = has_full_weights and (folder / "config.json").exists()
    return (folder / ADAPTER_CONFIG).exists() and not is_a_model


def adapter_config(name: str) -> Any:
    return json.loads((locate(name, marker=ADAPTER_CONFIG) / ADAPTER_CONFIG).read_bytes())


def sees_images(folder: Path) -> bool:
    config = read_model_config(folder)
    # A text-only model may define image token ids without having a vision encoder.
    return any(VISION_KEY.search(key) and not key.endswith("_token_id") for key in config)


def tokenizer_mode(folder: Path, engine: Mapping[str, Any]) -> str:
    """Return the user's tokenizer mode, or else the one that vLLM picks for this architecture."""
    if (given := engine.get("tokenizer_mode") or "auto") != "auto":
        return str(given)
    overrides = engine.get("hf_overrides")
    config = {**read_model_config(folder), **(overrides if isinstance(overrides, Mapping) else {})}
    modes = (TOKENIZER_MODES.get(name) for name in config.get("architectures") or ())
    return next(filter(None, modes), "auto")


def chat_template(name: str, revision: str | None) -> str:
    """Return the chat template, or "" if there is none. This avoids importing transformers."""
    for file in ("tokenizer_config.json", "chat_template.jinja"):
        with contextlib.suppress(ConfigError, OSError, ValueError):
            content = (locate(name, revision, file) / file).read_text()
            template = json.loads(content).get("chat_template") if "config" in file else content
            if template:
                return str(template)
    return ""


def processors_template(path: str, revision: str | None) -> str | None:
    file = "chat_template.json"
    try:
        return str(json.loads((locate(path, revision, file) / file).read_bytes())["chat_template"])
    except ConfigError:
        return None
