"""Reword messages so that they name what the user of `fastvllm eval` or `evaluate()` can type.

Messages are written for someone who has a config, and name its keys. These two users have no
config: one has flags, and the other has keyword arguments.
"""

import contextlib
import functools
import logging
import os
import re
from collections.abc import Iterator
from typing import Any

from opencompass_fastvllm.errors import FastVLLMError

# Tells a task's process which of the two styles below to use. Unset, messages stay as written.
VARIABLE = "FASTVLLM_MESSAGE_STYLE"
FLAGS, KEYWORDS = "flags", "keywords"

# The keys of a config that have an argument of another name.
CONFIG_KEYS = {
    "chat_template_kwargs": "template_kwargs",
    "lora_path": "lora",
    "max_out_len_override": "max_tokens",
    "reader_cfg.test_range": "limit",
    "reasoning.budget": "budget",
    "reasoning.on_loop": "on_loop",
}
# The engine arguments that messages name without `model_kwargs` before them.
ENGINE_ARGUMENTS = (
    "enable_lora", "gpu_memory_utilization", "max_model_len", "mm_processor_kwargs",
    "tensor_parallel_size",
)  # fmt: skip
# The flags of `fastvllm eval` that messages name, as arguments of `evaluate()`.
AS_KEYWORDS = {
    "--allow-code": "allow_code=True",
    "--answer-column": "answer_column",
    "--choice-columns": "choice_columns",
    "--judge": "judge",
    "--judge-prompt": "judge_prompt",
    "--judge-server": "judge_server",
    "--context-column": "context_column",
    "--group-by": "group_by",
    "--image-column": "image_column",
    "--examples": "examples",
    "--limit": "limit",
    "--no-sandbox": "sandbox=False",
    "--prompt": "prompt",
    "--question-column": "question_column",
    "--scorer": "scorer",
    "--server": "server",
    "--shots": "shots",
    "--stop": "stop",
    "--temperature": "temperature",
    "--top-k": "top_k",
    "--top-p": "top_p",
    "--trust-remote-code": "trust_remote_code=True",
    "-r": "resume=True",
    "-w": "work_dir",
}
# Advice that only someone with a config can follow.
CONFIG_ONLY_ADVICE = re.compile(
    r", or set truncate_prompts=True on the model|, or give the partitioner preflight=False"
    r"| give the model a new abbr,"
    r"| To give it one, set chat_template_kwargs=dict\(chat_template=\.\.\.\)"
    r" or fastchat_template\."
)
FLAG_ONLY_ADVICE = re.compile(r"\sTo run anyway, pass --skip-preflight[^.]*\.")
SAMPLING_DICT = re.compile(
    r"generation_kwargs=dict\(((?:(?:temperature|top_[kp])=[\d.]+(?:, )?)+)\)"
)
# A whole word that is no part of a path or of a quoted name, and then perhaps its value.
SETTING = re.compile(
    r"(?<![\w/.'-])(?:"
    r"model_kwargs(?:\.| (?=[a-z]+_|tokenizer\b))(?P<engine>\w+)"
    r"|generation_kwargs(?:\.| (?=[a-z]+[_=]|temperature))(?P<sampling>\w+)"
    rf"|(?P<key>{'|'.join(map(re.escape, [*CONFIG_KEYS, *ENGINE_ARGUMENTS]))})"
    r"|model_kwargs)(?![\w/])(?P<equals>=)?"
)
# The second alternative skips a whole command in backticks.
FLAG = re.compile(rf"(?<![\w/-])({'|'.join(AS_KEYWORDS)})(?![\w-])|`[^`]*`")


def spell_argument(name: str, style: str | None = None) -> str:
    """Return an argument's name in the given style, or else in that of the running command."""
    is_flag = (style or os.environ.get(VARIABLE)) == FLAGS
    return f"--{name.replace('_', '-')}" if is_flag else name


def reword(message: str, style: str | None = None) -> str:
    """Return a message in the given style, or else in that of the running command."""
    if not (style := style or os.environ.get(VARIABLE)):
        return message

    def spelled(name: str, has_value: bool) -> str:
        return spell_argument(name, style) + ("=" if style == KEYWORDS else " ") * has_value

    def setting(found: re.Match[str]) -> str:
        name = found["engine"] or found["sampling"] or CONFIG_KEYS.get(found["key"], found["key"])
        return spelled(name, bool(found["equals"])) if name else "the engine's configuration"

    def sampling(found: re.Match[str]) -> str:
        pairs = (pair.split("=") for pair in found[1].split(", "))
        separator = ", " if style == KEYWORDS else " "
        return separator.join(spelled(name, True) + value for name, value in pairs)

    message = SETTING.sub(setting, SAMPLING_DICT.sub(sampling, CONFIG_ONLY_ADVICE.sub("", message)))
    if style == FLAGS:
        # This is how vLLM and transformers advise it.
        message = message.replace("`trust_remote_code=True`", "--trust-remote-code")
        message = message.replace("set base=True", "pass --base")
    else:
        message = FLAG_ONLY_ADVICE.sub("", message)
        message = FLAG.sub(lambda found: AS_KEYWORDS.get(found[1], found[0]), message)
    return message


@contextlib.contextmanager
def rewording_errors(style: str) -> Iterator[None]:
    """Reword the error that leaves this block."""
    try:
        yield
    except FastVLLMError as error:
        error.args = (reword(str(error), style),)
        raise


@contextlib.contextmanager
def rewording(style: str) -> Iterator[None]:
    """Reword errors, and also the log messages of this process and of those that it starts."""
    reword_logs()
    os.environ[VARIABLE] = style
    try:
        with rewording_errors(style):
            yield
    finally:
        del os.environ[VARIABLE]


@functools.cache
def reword_logs() -> None:
    """Pass this package's log messages through `reword` from now on."""
    make_record = logging.getLogRecordFactory()

    def make_reworded(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if VARIABLE in os.environ and str(record.name).startswith("opencompass_fastvllm."):
            record.msg, record.args = reword(record.getMessage()), None
        return record

    logging.setLogRecordFactory(make_reworded)
