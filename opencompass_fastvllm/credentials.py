"""Recognises tokens, API keys and passwords, and keeps them out of files and printed output.

A secret travels from one process to the next only in the environment.
"""

import itertools
import os
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TextIO

MASK = "[secret]"
VARIABLE_PREFIX = "FASTVLLM_SECRET_"
SECRET_NAME = re.compile(
    r"(^|[._-])((api|app|access|developer|private|secret|subscription)[_-]?keys?|secret(_id)?"
    r"|(access|api|auth|bearer|bot|gitlab|hf|hub|github|modelscope|ms|private|refresh|security"
    r"|session|wandb)[_-]?token|passw(or)?d|passphrase"
    r"|auth|authorization|cookie|credentials?|ak|sk|lark_bot_url)$|(^|\.)token$",
    re.IGNORECASE,
)
SECRET_VARIABLE = re.compile(rf"^{VARIABLE_PREFIX}|(API_?KEY|SECRET\w*|_TOKEN)$")
# Under these names, a plain `key` is an API key. Elsewhere it may name a column.
HAS_API_KEY = re.compile("model|judge|evaluator")
# The user and password of a URL, or the value of a query parameter or variable that holds a key.
IN_URL = re.compile(
    r"(?:(?<=://)|^(?=[^/@:]+:[^/]+@))[^/]+(?=@)"
    r"|(?:(?<=key=)|(?<=token=)|(?<=secret=)|(?<=password=)|(?<=sig=)|(?<=signature=))[^&#]+",
    re.IGNORECASE,
)
# A URL, or an assignment such as "HF_TOKEN=..." in a runner's `extra_envs`.
URL = re.compile(r"\w+://\S+|[\w.%-]+:[^\s/]+@[\w.-]+(:\d+)?(/\S*)?|(export )?[A-Z][A-Z\d_]+=\S+")
NOT_SECRET = {"", "EMPTY", "ENV", "YOUR_API_KEY", MASK}
# A shorter secret is not looked for in other text, where it could be an ordinary word.
SHORTEST_SEARCHED = 8

_known: set[str] = set()


class Reference:
    """Stands for a secret in a config. It is written as the code that reads the secret back."""

    def __init__(self, variable: str) -> None:
        self.variable = variable

    def __repr__(self) -> str:
        return f"__import__('opencompass_fastvllm').secret({self.variable!r})"


def secret(variable: str) -> str | None:
    """Return the secret in this environment variable. Saved configs call this."""
    hide_in_output()
    if variable not in os.environ:
        print(
            f"fastvllm: warning: this config was saved without a secret. If the run needs it, set "
            f"the environment variable {variable}.",
            file=sys.stderr,
        )
    return os.environ.get(variable)


def masked(settings: Any) -> Any:
    """Return a copy with a mask for each secret. It depends on nothing but the settings."""
    return _map_texts(settings, lambda text, _, is_secret: MASK if is_secret else _mask_url(text))


def remember(settings: Any) -> None:
    """Note the secrets in these settings, so that `scrubbed` finds them in any text."""

    def note(text: str, _: str, is_secret: bool) -> None:
        parts = IN_URL.findall(text) if URL.fullmatch(text) else []
        if is_secret:
            parts += [text.strip(), text.removeprefix("Bearer ").strip()]
        _known.update(part for part in parts if len(part) >= SHORTEST_SEARCHED)

    _map_texts(settings, note)


def by_reference(config: Any) -> Any:
    """Move a config's secrets into the environment, and return it with a `Reference` for each."""
    remember(config)

    def refer(text: str, name: str, is_secret: bool) -> str | Reference:
        # A config often has the same secret again, in a variable of any name.
        if is_secret or scrubbed(_mask_url(text)) != text:
            return Reference(_variable_holding(text, name))
        return text

    return _map_texts(config, refer)


def scrubbed(text: str) -> str:
    """Return a text without the secrets that this process has seen."""
    for value in sorted(_known, key=len, reverse=True):
        text = text.replace(value, MASK)
    return text


def hide_in_output() -> None:
    """Scrub all that this process prints, since libraries and servers quote keys in errors."""
    for name, value in os.environ.items():
        is_secret = SECRET_VARIABLE.search(name) and not Path(value).is_absolute()
        remember({"secret" if is_secret else "": value})
    for stream in (sys.stdout, sys.stderr):
        if stream and "write" not in vars(stream):
            _scrub_writes(stream)


def _scrub_writes(stream: TextIO) -> None:
    # In place, because log handlers already hold the stream.
    write = stream.write
    vars(stream)["write"] = lambda text: write(scrubbed(text) if isinstance(text, str) else text)


def _mask_url(text: str) -> str:
    return IN_URL.sub(MASK, text) if URL.fullmatch(text) else text


def _variable_holding(value: str, name: str) -> str:
    """Return the variable that has this secret already, or else set one that is named after it."""
    for variable, held in sorted(os.environ.items()):
        if held == value and SECRET_VARIABLE.search(variable):
            return variable
    first = VARIABLE_PREFIX + re.sub(r"[^A-Z0-9]", "_", name.upper())
    names = itertools.chain([first], (f"{first}_{number}" for number in itertools.count(2)))
    variable = next(each for each in names if each not in os.environ)
    os.environ[variable] = value
    return variable


def _map_texts(
    node: Any, change: Callable[[str, str, bool], Any], name: str = "", is_secret: bool = False
) -> Any:
    """Copy nested settings, with `change(text, its name, whether it is a secret)` for each text."""
    if isinstance(node, Mapping):
        return {
            key: _map_texts(value, change, str(key), is_secret or _is_secret(str(key), node, name))
            for key, value in node.items()
        }
    if type(node) in (list, tuple):
        return type(node)(_map_texts(item, change, name, is_secret) for item in node)
    if isinstance(node, str):
        return change(node, name, is_secret and node not in NOT_SECRET)
    return node


def _is_secret(name: str, siblings: Mapping[str, Any], parent: str) -> bool:
    if name in ("key", "keys"):
        is_a_model = "type" in siblings and "path" in siblings and "reader_cfg" not in siblings
        return is_a_model or bool(HAS_API_KEY.search(parent))
    # In a postprocessor or a prompt template, such a word is a marker or a label.
    is_about_text = re.search("postprocess|template$", f"{parent}.{name}".rpartition(".")[0])
    return bool(SECRET_NAME.search(name)) and not is_about_text
