"""Loads a config as OpenCompass's own command would, into plain dicts that can be rewritten."""

import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

from mmengine.config import Config
from opencompass.utils.run import get_config_from_arg

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.workflows.config.files import find_config


def load_config(args: Namespace) -> dict[str, Any]:
    if args.config:
        args.config = find_config(args.config)
    try:
        config = get_config_from_arg(args)
        # Through a file, as OpenCompass does: classes become names, and shared dicts come apart.
        with tempfile.TemporaryDirectory() as folder:
            file = str(Path(folder, "config.py"))
            config.dump(file)
            plain: dict[str, Any] = Config.fromfile(file, format_python_code=False).to_dict()
    except Exception as error:
        if error.args == ("datasets",):
            raise _lacks("datasets") from error
        name = args.config or "The config"
        raise ConfigError(f"{name} does not load: {type(error).__name__}: {error}") from error
    for key in ("models", "datasets"):
        if not plain.get(key):
            raise _lacks(key)
    return plain


def _lacks(key: str) -> ConfigError:
    return ConfigError(f"The config has no `{key}`. Define that list in it.")
