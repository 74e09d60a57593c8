"""Find typos in a command's arguments before the slow imports of OpenCompass and torch."""

import re
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path

from opencompass_fastvllm.checkpoints.hubs import is_local
from opencompass_fastvllm.errors import ConfigError, reject_unknown
from opencompass_fastvllm.errors.wording import spell_argument
from opencompass_fastvllm.settings.extensions import PACK
from opencompass_fastvllm.workflows.config.files import find_config, opencompass_folder

ARGUMENT = re.compile(r"^ {4,8}([a-z]\w+): ", re.MULTILINE)
QUOTED_FLAG = re.compile(r"""['"](--[a-z][\w-]*)['"]""")


def refuse_typos(words: Sequence[str], own_flags: Sequence[str], model: str | None) -> None:
    if not words[0].startswith("-"):
        find_config(words[0])
    refuse_missing_folder(model)
    known = {"--help", *_opencompass_flags()}
    for flag in (word.partition("=")[0] for word in words if re.match(r"--\w", word)):
        if not any(name.startswith(flag) for name in known):  # argparse takes abbreviations
            reject_unknown([flag], {*known, *own_flags}, "fastvllm run")


def refuse_missing_folder(model: str | None) -> None:
    if model and is_local(model) and not Path(model).expanduser().exists():
        raise ConfigError(f"{model} does not exist. Give a model's folder or hub name.")


def refuse_engine_typos(names: Iterable[str], own_names: Iterable[str] = ()) -> None:
    """Refuse a name that vLLM's source does not show. The model checks again, by importing vLLM."""
    package = find_spec("vllm")
    if not (names and package and package.origin):
        return
    home = Path(package.origin).parent
    files = (home / "engine" / "arg_utils.py", home / "entrypoints" / "llm.py")
    known = {name for file in files for name in ARGUMENT.findall(file.read_text("utf-8"))}
    given, options = set(names) - {PACK}, {*known, *own_names}
    reject_unknown(
        map(spell_argument, given), map(spell_argument, options), "The command, or vLLM's engine,"
    )


def _opencompass_flags() -> list[str]:
    folder = opencompass_folder()
    return QUOTED_FLAG.findall((folder / "cli" / "main.py").read_text("utf-8")) if folder else []
