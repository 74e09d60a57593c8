"""What a model's small files say."""

import contextlib
import json
import re
from pathlib import Path

from opencompass_fastvllm.checkpoints.hubs import locate
from opencompass_fastvllm.errors import ConfigError

VISION_KEY = re.compile(r"vision|visual|image|^mm_")


def sees_images(folder: Path) -> bool:
    if not folder.is_dir():
        return False
    try:
        config = json.loads((folder / "config.json").read_bytes())
    except ValueError as error:
        raise ConfigError(f"{folder}/config.json is damaged ({error}). Fetch it again.") from None
    # A text model may name image tokens, and yet have no part that could use them.
    return any(VISION_KEY.search(key) and not key.endswith("_token_id") for key in config)


def chat_template(name: str, revision: str | None) -> str:
    """Without loading the tokenizer, which takes a slow import."""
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
