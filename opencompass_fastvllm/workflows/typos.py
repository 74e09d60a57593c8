"""Find typos in a command's arguments before the slow imports of OpenCompass and torch."""

import functools
import re
from collections.abc import Collection, Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path

from opencompass_fastvllm.checkpoints.hubs import is_local
from opencompass_fastvllm.errors import ConfigError, reject_unknown
from opencompass_fastvllm.errors.wording import spell_argument
from opencompass_fastvllm.replicas.installed import SERVER_SAMPLING
from opencompass_fastvllm.settings.extensions import OUR_KWARGS
from opencompass_fastvllm.settings.offload import OFFLOAD_KV
from opencompass_fastvllm.workflows.config.files import find_config, opencompass_folder

ARGUMENT = re.compile(r"^ {4,8}([a-z]\w+): ", re.MULTILINE)
SWITCH = re.compile(r"^    ([a-z]\w+): (?:bool|bool \| None|Optional\[bool\]) =", re.MULTILINE)
SAMPLING_FIELDS = re.compile(r"^class SamplingParams\b.*?^    def ", re.MULTILINE | re.DOTALL)
FIELD = re.compile(r"^    ([a-z]\w*): ", re.MULTILINE)
QUOTED_FLAG = re.compile(r"""['"](--[a-z][\w-]*)['"]""")


def refuse_typos(words: Sequence[str], own_flags: Sequence[str], model: str | None) -> None:
    if not words[0].startswith("-"):
        find_config(words[0])
    refuse_missing_folder(model)
    known = {"--help", *_opencompass_flags()}
    for flag in (word.partition("=")[0] for word in words if re.match(r"--\w", word)):
        if not any(name.startswith(flag) for name in known):  # argparse takes abbreviations
            reject_unknown([flag], {*known, *own_flags}, "fastvllm run", "`fastvllm run --help`")


def refuse_missing_folder(model: str | None) -> None:
    if model and is_local(model) and not Path(model).expanduser().exists():
        raise ConfigError(f"{model} does not exist. Give a model's folder or hub name.")


def refuse_engine_typos(names: Collection[str], own_names: Iterable[str] = ()) -> None:
    """Refuse a name that vLLM's source does not show. The model checks again, by importing vLLM."""
    if "n" in names:
        raise ConfigError(f"For several samples of each question, use {spell_argument('repeats')}.")
    if not (names and engine_names()):
        return
    known = {*OUR_KWARGS, OFFLOAD_KV, *engine_names(), *sampling_names(), *own_names}
    reject_unknown(
        map(spell_argument, names),
        map(spell_argument, known),
        "The command, or vLLM,",
        "docs/eval.md and vLLM's EngineArgs and SamplingParams",
    )


def engine_names() -> set[str]:
    return set(ARGUMENT.findall(_vllm_source("engine/arg_utils.py", "entrypoints/llm.py")))


def switch_names() -> set[str]:
    """Return the arguments of the engine and of `SamplingParams` that are true or false."""
    return set(SWITCH.findall(_vllm_source("engine/arg_utils.py", "sampling_params.py")))


def sampling_names() -> set[str]:
    """Return the fields of `SamplingParams` that the engine does not also take.

    The engine's `seed` is also the base of each sample's seed, and stored runs have it there.
    """
    fields = SAMPLING_FIELDS.search(_vllm_source("sampling_params.py"))
    return {*(FIELD.findall(fields[0]) if fields else SERVER_SAMPLING)} - engine_names() - {"seed"}


@functools.cache
def _vllm_source(*files: str) -> str:
    package = find_spec("vllm")
    if not (package and package.origin):
        return ""
    return "\n".join(
        Path(package.origin).parent.joinpath(file).read_text("utf-8") for file in files
    )


def _opencompass_flags() -> list[str]:
    folder = opencompass_folder()
    return QUOTED_FLAG.findall((folder / "cli" / "main.py").read_text("utf-8")) if folder else []
