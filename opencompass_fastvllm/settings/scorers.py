"""Finds a user's scorer, and the source that decides what it returns."""

import ast
from collections.abc import Iterator
from pathlib import Path

from opencompass_fastvllm.digests import digest, digest_json
from opencompass_fastvllm.errors import ConfigError

VERL_FUNCTION = "compute_score"


def split_scorer(scorer: str) -> tuple[Path, str]:
    """Return the file and the function's name. A file alone means verl's `compute_score`."""
    path, _, name = (f"{scorer}:{VERL_FUNCTION}" if scorer.endswith(".py") else scorer).rpartition(
        ":"
    )
    if not (path.endswith(".py") and name.isidentifier()):
        raise ConfigError(f"The scorer is {scorer!r}. Give it as FILE.py:FUNCTION.")
    if not (file := Path(path).expanduser().absolute()).is_file():
        raise ConfigError(f"The scorer's file {file} does not exist. Check its path.")
    return file, name


def source_digest(scorer: str) -> str | None:
    """Digest the scorer's file and the modules beside it that it imports. None if it is gone."""
    try:
        files = [split_scorer(scorer)[0]]
    except ConfigError:
        return None
    for file in files:  # it grows as imports are found
        files += sorted(set(_imported_files(file, files[0].parent)) - set(files))
    return digest_json([digest(file.read_bytes()) for file in files])


def _imported_files(file: Path, home: Path) -> Iterator[Path]:
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError):  # loading the scorer reports it
        return
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
            for alias in node.names:
                path = file.parents[level - 1] if 0 < level <= len(file.parents) else home
                for part in filter(None, f"{package}.{alias.name}".split(".")):
                    path /= part
                    yield from filter(Path.is_file, (path.with_suffix(".py"), path / "__init__.py"))
