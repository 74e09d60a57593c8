"""Finds a config, and reads it without importing the classes that it names, which is slow."""

from pathlib import Path
from typing import Any

from opencompass_fastvllm.errors import ConfigError

RECIPES = Path(__file__).parents[2] / "configs"


def recipes() -> list[str]:
    return sorted(
        file.stem for pattern in ("qwq_*.py", "r1_*.py") for file in RECIPES.glob(pattern)
    )


def find_config(name: str) -> str:
    """A file, or the name of one that the package ships."""
    for file in (Path(name), RECIPES / f"{name.removesuffix('.py')}.py"):
        if file.is_file():
            return str(file)
    raise ConfigError(
        f"{name} does not exist. Give a config file, or one of {', '.join(recipes())}."
    )


def read_plain(name: str) -> dict[str, Any]:
    name = find_config(name)
    try:
        from mmengine.config import Config

        config: dict[str, Any] = Config.fromfile(name, format_python_code=False).to_dict()
    except Exception as error:
        raise ConfigError(f"{name} does not load: {type(error).__name__}: {error}") from error
    return config
