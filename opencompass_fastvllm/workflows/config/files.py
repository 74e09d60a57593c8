"""Find a config and read it, without the slow import of the classes that it names."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.storage.saved_config import read_saved_config
from opencompass_fastvllm.workflows.config.own_modules import (
    FOLDERS_KEY,
    search_last,
    use_own_modules,
)

RECIPES = Path(__file__).parents[2] / "configs"


def recipes() -> list[str]:
    """Return the names of the ready-made model configs in this package."""
    return sorted(
        file.stem for pattern in ("qwq_*.py", "r1_*.py") for file in RECIPES.glob(pattern)
    )


def opencompass_folder() -> Path | None:
    """Return the folder of the installed OpenCompass, without importing it."""
    package = find_spec("opencompass")
    return Path(package.origin).parent if package and package.origin else None


def find_config(name: str) -> str:
    """Return the path of a config, given a file or the name of a recipe."""
    for file in (Path(name), RECIPES / f"{name.removesuffix('.py')}.py"):
        if file.is_file():
            return str(file)
    raise ConfigError(
        f"{name} does not exist. Give a config file, or one of {', '.join(recipes())}."
    )


def read_plain(name: str) -> dict[str, Any]:
    """Return a config's contents as plain dicts, with each class given by its name."""
    name = find_config(name)
    try:
        from mmengine.config import Config, ConfigDict
    except ImportError as error:
        raise load_failure(name, error) from error
    # mmengine clears this flag after each file, even while it is reading another one, as it is
    # when configs/benchmarks.py calls this. That config would then import all of its classes.
    was_lazy, folders = ConfigDict.lazy, search_beside(name)
    try:
        config: dict[str, Any] = Config.fromfile(name, format_python_code=False).to_dict()
    except Exception as error:
        raise load_failure(name, error) from error
    finally:
        ConfigDict.lazy = was_lazy
    use_own_modules(config, folders)
    return config


def search_beside(file: str) -> list[Path]:
    """Make the modules beside a user's config importable here, and return their folder."""
    folder = Path(file).resolve().parent
    installed = (home.resolve() for home in (RECIPES, opencompass_folder()) if home)
    if any(map(folder.is_relative_to, installed)):
        return []
    search_last(folder)
    # mmengine imports a config's `custom_imports` as it reads the file.
    for saved in read_saved_config(Path(file)).get(FOLDERS_KEY, ()):
        search_last(Path(saved))
    return [folder]


def load_failure(name: str, error: Exception) -> ConfigError:
    return ConfigError(f"{name} does not load: {type(error).__name__}: {error}")
