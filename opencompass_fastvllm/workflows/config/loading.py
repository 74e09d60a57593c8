"""Load a config as OpenCompass's own command would, into plain dicts that can be rewritten."""

import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

from opencompass.utils.run import get_config_from_arg

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.workflows.config.files import (
    find_config,
    load_failure,
    read_plain,
    search_beside,
)
from opencompass_fastvllm.workflows.config.own_modules import use_own_modules


def load_config(args: Namespace) -> dict[str, Any]:
    if args.config:
        args.config = find_config(args.config)
    folders = search_beside(args.config) if args.config else []
    try:
        config = get_config_from_arg(args)
        # Through a file, as OpenCompass does: classes become names, and shared dicts are copied.
        with tempfile.TemporaryDirectory() as folder:
            file = str(Path(folder, "config.py"))
            config.dump(file)
            plain = read_plain(file)
    except Exception as error:
        if error.args == ("datasets",):
            raise _lacks("datasets") from error
        raise load_failure(args.config or "The config", error) from error
    for key in ("models", "datasets"):
        if not plain.get(key):
            raise _lacks(key)
    use_own_modules(plain, folders)
    return plain


def _lacks(key: str) -> ConfigError:
    return ConfigError(f"The config has no `{key}`. Define that list in it.")
