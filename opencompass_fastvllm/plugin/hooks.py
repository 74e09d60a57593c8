"""Every patch that this package makes to OpenCompass, and every private part of it that we use.

Methods are patched, and not the registry, because the judge builds its inferencer directly.
The lasting patches go straight to the original method for other models. For ours:

- An inferencer's `inference` runs with its whole dataset in flight, or is refused.
- `ChatInferencer` leaves the model's template parser alone.
- An output handler gives us its rows, and reads no checkpoint.
- `MODELS.build` frees our idle engines before the next model loads.

The others hold for one `with` block, or on a copy of an inferencer.
"""

import copy
import functools
import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

import mmengine
from mmengine.config import Config
from opencompass.cli import main as opencompass_cli
from opencompass.models import VLLMwithChatTemplate
from opencompass.models import huggingface_above_v4_33 as hf_chat
from opencompass.openicl import icl_inferencer
from opencompass.openicl.icl_inferencer import icl_base_inferencer as output_handlers
from opencompass.openicl.icl_inferencer.icl_ll_inferencer import LLInferencerOutputHandler
from opencompass.registry import DICT_POSTPROCESSORS, MODELS, TEXT_POSTPROCESSORS
from opencompass.runners import LocalRunner
from opencompass.runners import local as local_runner
from opencompass.runners.base import BaseRunner
from opencompass.summarizers import DefaultSummarizer
from opencompass.tasks import OpenICLEvalTask
from opencompass.utils import get_logger
from opencompass.utils import run as run_utils
from tqdm import tqdm

from opencompass_fastvllm import credentials
from opencompass_fastvllm.checkpoints.contents import read_model_config
from opencompass_fastvllm.checkpoints.hubs import locate
from opencompass_fastvllm.inference.pools import LazyPool, release_idle
from opencompass_fastvllm.plugin import support
from opencompass_fastvllm.plugin.config import Hooked, is_a
from opencompass_fastvllm.prompts.encoder import Message

Original = Callable[..., Any]
Ours = Callable[..., Any]  # takes the original function, and then its arguments

# Called here, or overridden by our subclasses. A test checks that each exists.
PRIVATE_NAMES: dict[Any, tuple[str, ...]] = {
    hf_chat: (
        "_convert_chat_messages",
        "_format_with_fast_chat_template",
        "_get_meta_template",
        "_get_possible_max_seq_len",
    ),
    icl_inferencer.GenInferencer: ("_fill_single_chat_turns", "_generate_multiround"),
    icl_inferencer.ChatInferencer: ("_set_meta_template",),
    icl_inferencer.ChatMLInferencer: ("_get_prompt_list_and_gold_ans",),
    VLLMwithChatTemplate: ("_get_potential_stop_words",),
    OpenICLEvalTask: (
        "_evaluate_predictions",
        "_load_and_preprocess_test_data",
        "_load_predictions",
        "_process_predictions",
        "_save_results",
        "_score",
    ),
    LocalRunner: ("_launch",),
}

LOGGED_IN_EVERY_RUN = (
    "SlurmRunner is not used",
    "Default to dump eval details",
    "Reusing experiements",
)

# While set, OpenCompass's output handlers are collected here and read no checkpoint.
_handlers_wanted: ContextVar[list[Any] | None] = ContextVar("handlers_wanted", default=None)


@functools.cache
def install(generation: Ours, chats: Ours, likelihoods: Ours) -> None:
    _divert(icl_inferencer.GenInferencer, "inference", generation)
    _divert(icl_inferencer.ChatMLInferencer, "inference", generation)
    _divert(icl_inferencer.ChatInferencer, "inference", chats)
    _divert(icl_inferencer.ChatInferencer, "_set_meta_template", _keep_own_parser)
    _divert(icl_inferencer.PPLInferencer, "inference", likelihoods)
    _divert(icl_inferencer.LLInferencer, "inference", likelihoods)
    for kind in support.NEEDS:
        _divert(kind, "inference", lambda *_, kind=kind, **__: support.refuse(kind))
    for handler in (output_handlers.GenInferencerOutputHandler, output_handlers.ChatOutputHandler):
        _collect(handler, "restore_from_jsonl", skip=True)
    for handler in (output_handlers.PPLInferencerOutputHandler, LLInferencerOutputHandler):
        _collect(handler, "save_ice", skip=False)
    _release_engines_between_models()


def _divert(owner: type, name: str, ours: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(inferencer: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(inferencer.model, Hooked):
            return ours(original, inferencer, *args, **kwargs)
        return original(inferencer, *args, **kwargs)

    setattr(owner, name, method)


def _collect(owner: type, first_method: str, skip: bool) -> None:
    original = getattr(owner, first_method)

    @functools.wraps(original)
    def method(handler: Any, *args: Any, **kwargs: Any) -> Any:
        wanted = _handlers_wanted.get()
        if wanted is not None:
            wanted.append(handler)
        return {} if skip and wanted is not None else original(handler, *args, **kwargs)

    setattr(owner, first_method, method)


def _release_engines_between_models() -> None:
    """Free idle engines before a model is built. Under --debug the last one is still alive."""
    original = MODELS.build
    last_used: list[LazyPool] = []  # a judge is built anew for each repeat and each dataset

    @functools.wraps(original)
    def build(cfg: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_a(cfg, MODELS, Hooked):
            release_idle()
            return original(cfg, *args, **kwargs)
        model = original(cfg, *args, **kwargs)
        last_used[:] = [model.chat_model.pool]
        release_idle(keep=last_used[0])
        return model

    MODELS.build = build


def _keep_own_parser(original: Original, inferencer: Any, model: Any) -> None:
    """Give ChatInferencer a copy of the model, since it replaces the template parser."""
    inferencer.model = copy.copy(model)
    original(inferencer, inferencer.model)


@contextmanager
def collecting_handlers() -> Iterator[list[Any]]:
    handlers: list[Any] = []
    token = _handlers_wanted.set(handlers)
    try:
        yield handlers
    finally:
        _handlers_wanted.reset(token)


def divert_rounds(inferencer: Any, converse: Callable[..., Any]) -> None:
    """Make the inferencer call `converse(chats, talk)` and start no threads of its own."""
    inferencer._generate_multiround = lambda chats, options: converse(
        chats, lambda own, chat, _: own._fill_single_chat_turns(chat, options)
    )


def pass_chatml_blocks(inferencer: Any) -> None:
    """Let content blocks skip the text template that OpenCompass puts each message through."""
    if (original := getattr(inferencer, "_get_prompt_list_and_gold_ans", None)) is None:
        return

    def prompts_and_gold(retriever: Any, **templates: Any) -> Any:
        rows = retriever.test_ds
        chats = list(rows["chatml_question"])
        if all(isinstance(message["content"], str) for chat in chats for message in chat):
            return original(retriever, **templates)
        return chats, [answers[0] for answers in rows["chatml_answer"]]

    inferencer._get_prompt_list_and_gold_ans = prompts_and_gold


def gather_chats(inferencer: Any) -> tuple[list[Any], Original]:
    """Capture the inferencer's conversations without running them.

    Returns the list that they go into, and the method that runs one of them.
    """
    method = f"infer_{inferencer.infer_mode}"
    chats: list[Any] = []
    setattr(inferencer, method, lambda chat, *_: chats.append(chat))
    return chats, getattr(type(inferencer), method)


def run_command(words: Sequence[str], load: Ours, after_stage: Ours) -> None:
    """Run OpenCompass's own command on the config that `load` returns."""
    with (
        _replaced(sys, "argv", ["fastvllm run", *words]),
        _around(opencompass_cli, "get_config_from_arg", load),
        _around(BaseRunner, "summarize", after_stage),
        _around(opencompass_cli, "save_to_station", _save_masked),
        _replaced(local_runner, "tqdm", _TaskBar),
        _replaced(get_logger(), "filters", [*get_logger().filters, _is_news]),
    ):
        opencompass_cli.main()


def _save_masked(save: Original, config: Any, args: Any) -> Any:
    return save(Config(credentials.masked(config.to_dict())), args)


def writing_configs_without_secrets() -> AbstractContextManager[object]:
    """Leave the secrets out of every config that is saved, given to a task, or printed."""
    as_text = Config.pretty_text.fget

    def without_secrets(config: Any) -> Any:
        plain = config.to_dict()
        if (safe := credentials.by_reference(plain)) != plain:
            config = Config(safe, format_python_code=config._format_python_code)
        return as_text(config)

    return _replaced(Config, "pretty_text", property(without_secrets))


class _TaskBar(tqdm):
    def __init__(self, total: int) -> None:
        super().__init__(total=total, disable=total < 2 or not sys.stderr.isatty())

    @classmethod
    def write(cls, launched: str) -> None:
        get_logger().info(launched)


def _is_news(record: logging.LogRecord) -> bool:
    return not str(record.msg).startswith(LOGGED_IN_EVERY_RUN)


def summarizing(ours: Ours) -> AbstractContextManager[object]:
    return _around(DefaultSummarizer, "summarize", ours)


def default_flags() -> Any:
    with _replaced(sys, "argv", ["opencompass"]):
        return opencompass_cli.parse_args()


def accelerating(ours: Ours) -> AbstractContextManager[object]:
    return _around(run_utils, "change_accelerator", ours)


def loading_files(ours: Ours) -> AbstractContextManager[object]:
    return _around(mmengine, "load", ours)


def finding_postprocessors(ours: Ours) -> AbstractContextManager[object]:
    return _around(TEXT_POSTPROCESSORS, "get", ours)


def finding_verdict_readers(ours: Ours) -> AbstractContextManager[object]:
    return _around(DICT_POSTPROCESSORS, "get", ours)


def scoring_with(evaluator: type, score: Callable[..., Any]) -> AbstractContextManager[object]:
    return _replaced(evaluator, "score", score)


def loading_programs(load: Callable[[str, str, str], object]) -> AbstractContextManager[object]:
    from opencompass.datasets.livecodebench import testing_util

    return _replaced(testing_util, "RuntimeModule", SimpleNamespace(from_string=load))


def logging_only_to(handler: logging.Handler) -> AbstractContextManager[object]:
    return _replaced(get_logger(), "handlers", [handler])


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[Any]:
    """Set an attribute for one `with` block."""
    is_own, before = name in vars(owner), getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield value
    finally:
        if is_own:
            setattr(owner, name, before)
        else:  # it came from the owner's class
            delattr(owner, name)


def _around(owner: Any, name: str, ours: Ours) -> AbstractContextManager[object]:
    original = getattr(owner, name)
    return _replaced(owner, name, lambda *args, **kwargs: ours(original, *args, **kwargs))


def chat_messages(prompt: list[Any]) -> list[Message]:
    return list(hf_chat._convert_chat_messages([prompt])[0])


def render_with_fastchat(messages: list[Message], template: str) -> str:
    return str(hf_chat._format_with_fast_chat_template([messages], template)[0])


def template_parser(meta_template: Mapping[str, Any] | None) -> Any:
    return hf_chat._get_meta_template(meta_template)


def model_length(path: str, trust_remote_code: bool) -> int | None:
    if not trust_remote_code:  # OpenCompass would run the model's config class regardless
        return read_model_config(locate(path)).get("max_position_embeddings")
    try:
        return int(hf_chat._get_possible_max_seq_len(None, path))
    except ValueError:  # vision models nest it; the engine finds the context length itself
        return None


def end_of_turn_words(model: Any) -> list[str]:
    try:
        return list(model._get_potential_stop_words(model.path))
    except AssertionError:  # OpenCompass fails on a generation config without an end token
        return [model.tokenizer.eos_token] if model.tokenizer.eos_token else []
