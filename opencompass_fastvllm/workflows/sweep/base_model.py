"""Finds the model for which a sweep with no config makes `fastvllm eval`'s choices."""

from collections.abc import Mapping, Sequence
from typing import Any

from opencompass_fastvllm.checkpoints import contents
from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.workflows.sweep.finding import Checkpoint

GIVE_MODEL = "Give --model, with the model that was trained."


def base_model(found: Sequence[Checkpoint], engine: Mapping[str, Any]) -> str | None:
    """Return the first complete checkpoint or its adapter's base, or None if none is complete."""
    if not (folders := [each.folder for each in found if each.status != "incomplete"]):
        return None
    if adapters := list(filter(contents.is_adapter, folders)):
        configs = (contents.adapter_config(str(folder)) for folder in adapters)
        bases = {config.get("base_model_name_or_path") or "" for config in configs}
        if len(bases) > 1 or "" in bases:
            raise ConfigError(f"The adapters do not name one base model. {GIVE_MODEL}")
        return str(bases.pop())
    for folder in folders:
        if engine.get("tokenizer") or (folder / "tokenizer_config.json").exists():
            return str(folder)
    raise ConfigError(f"No checkpoint has a tokenizer. {GIVE_MODEL}")
