"""Lets a config name the modules beside it, in this process and in those that it starts."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

# A saved config lies elsewhere, so it lists the folders under this key.
FOLDERS_KEY = "fastvllm_module_folders"


def search_last(folder: Path) -> None:
    """Put a folder at the end of sys.path, where its evaluate.py shadows no library."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def use_own_modules(config: MutableMapping[str, Any], folders: Iterable[Path] = ()) -> None:
    """Make importable, and record, those of `folders` that hold a module which the config names."""
    names = set(_top_modules(config))
    used = [
        str(folder)
        for folder in folders
        if any(PathFinder.find_spec(name, [str(folder)]) for name in names)
    ]
    if used := list(dict.fromkeys([*config.get(FOLDERS_KEY, ()), *used])):
        config[FOLDERS_KEY] = used
        for folder in used:
            search_last(Path(folder))
        # All of it, since PYTHONPATH comes before the libraries. OpenCompass's tasks need it too.
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, map(str, sys.path)))


def _top_modules(node: Any, key: object = None) -> Iterator[str]:
    if isinstance(node, Mapping):
        for name, value in node.items():
            yield from _top_modules(value, name)
    elif isinstance(node, list | tuple):
        for item in node:
            yield from _top_modules(item, key)
    elif isinstance(node, str):
        top, dot, _ = node.partition(".")
        is_import = key == "imports" or (dot and key != "path")
        if is_import and top.isidentifier() and top not in ("opencompass", "opencompass_fastvllm"):
            yield top
