"""Slips in `fastvllm run`'s words, found before OpenCompass and torch take seconds to import."""

import re
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from opencompass_fastvllm.errors import ConfigError, reject_unknown
from opencompass_fastvllm.workflows.config_files import find_config

QUOTED_FLAG = re.compile(r"""['"](--[a-z][\w-]*)['"]""")


def refuse_typos(words: Sequence[str], own_flags: Sequence[str], model: str | None) -> None:
    if not words[0].startswith("-"):
        find_config(words[0])
    if (
        model
        and model.startswith(("/", "./", "../", "~"))
        and not Path(model).expanduser().exists()
    ):
        raise ConfigError(f"--path {model} does not exist. Give a model's folder or hub name.")
    known = {"--help", *_stock_flags()}
    for flag in (word.partition("=")[0] for word in words if re.match(r"--\w", word)):
        if not any(name.startswith(flag) for name in known):  # argparse takes abbreviations
            reject_unknown([flag], {*known, *own_flags}, "fastvllm run")


def _stock_flags() -> list[str]:
    package = find_spec("opencompass")
    assert package and package.origin
    return QUOTED_FLAG.findall((Path(package.origin).parent / "cli" / "main.py").read_text("utf-8"))
