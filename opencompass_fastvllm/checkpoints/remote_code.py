"""Tells whether a model needs the Python files in its folder, without running any of them."""

import contextlib
import json
from collections.abc import Callable, Collection
from typing import Any

from opencompass_fastvllm.checkpoints.hubs import locate
from opencompass_fastvllm.errors import ConfigError

# Returns the model types and the architectures that the engine has code for.
EngineModels = Callable[[], Collection[str]]


def tokenizer_code(name: str, revision: str | None = None) -> str | None:
    """Return the file of the model's own tokenizer class, unless transformers has that class.

    Without the file, transformers may silently use another class, which gives other tokens.
    """
    mapped = _settings(name, revision, "tokenizer_config.json").get("auto_map") or {}
    listed = mapped.get("AutoTokenizer") if isinstance(mapped, dict) else mapped
    if not (classes := list(filter(None, [listed] if isinstance(listed, str) else listed or ()))):
        return None
    is_built_in = any(_in_transformers(each.rpartition(".")[2]) for each in classes)
    return None if is_built_in else _file_of(classes[0])


def model_code(name: str, revision: str | None, engine_models: EngineModels) -> str | None:
    """Return the file of the model's own config or architecture, unless a library has that.

    Many models ship code that vLLM and transformers have since taken in.
    """
    config = _settings(name, revision, "config.json")
    if not (mapped := config.get("auto_map")):
        return None
    import transformers

    known, kind = engine_models(), config.get("model_type")
    if "AutoConfig" in mapped and not (kind in known or kind in transformers.CONFIG_MAPPING):
        return _file_of(mapped["AutoConfig"])
    if any(each in known or _in_transformers(each) for each in config.get("architectures") or ()):
        return None
    return next((_file_of(mapped[key]) for key in mapped if key.startswith("AutoModel")), None)


def needs_trust(name: str, file: str) -> str:
    return (
        f"{name} needs its own Python code ({file}), which would run with your rights. If you "
        "trust its authors, pass --trust-remote-code."
    )


def _settings(name: str, revision: str | None, file: str) -> dict[str, Any]:
    with contextlib.suppress(ConfigError, OSError, TypeError, ValueError):  # its loader says why
        return dict(json.loads((locate(name, revision, file) / file).read_bytes()))
    return {}


def _in_transformers(kind: str) -> bool:
    import transformers

    return hasattr(transformers, kind)


def _file_of(reference: str) -> str:
    return f"{reference.rpartition('.')[0]}.py"
