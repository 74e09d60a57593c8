"""verl's checkpoints, whose FSDP shards vLLM cannot load.

A step's folder holds `actor/model_world_size_N_rank_R.pt`, and `actor/huggingface` with the config
and the tokenizer. Supervised training leaves out the level `actor`.
"""

import shlex
from pathlib import Path

from opencompass_fastvllm.checkpoints.fingerprint import ADAPTER_CONFIG

SHARDS = "model_world_size_*_rank_*.pt"
MERGED = "huggingface"


def loadable_part(folder: Path) -> Path:
    """Return the folder inside a verl checkpoint that vLLM can load, or else `folder` itself."""
    if _has_weights(folder):
        return folder
    for actor in (folder / "actor", folder):
        # With LoRA, the merged weights are only the base model's.
        for adapter in (actor / "lora_adapter", actor / MERGED / "lora_adapter"):
            if (adapter / ADAPTER_CONFIG).exists():
                return adapter
        if _has_weights(actor / MERGED):
            return actor / MERGED
    return folder


def unmerged_flaw(folder: Path) -> str | None:
    """Say how to merge the shards, if they are all that this folder has for weights."""
    places = [folder, folder / "actor", *([folder.parent] if folder.name == MERGED else [])]
    actor = next((place for place in places if any(place.glob(SHARDS))), None)
    if actor is None or _has_weights(folder):
        return None
    if (part := loadable_part(folder)) != folder:
        return f"it holds verl's FSDP shards, and what vLLM can load is in {part}"
    return (
        "it holds verl's FSDP shards. Merge them with `python -m verl.model_merger merge --backend "
        f"fsdp --local_dir {shlex.quote(str(actor))} "
        f"--target_dir {shlex.quote(str(actor / MERGED))}`"
    )


def _has_weights(folder: Path) -> bool:
    return any(folder.glob("*.safetensors")) or any(folder.glob("*model*.bin"))
