"""Build a model's config, choosing what the user left open and printing each reason."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from opencompass_fastvllm.checkpoints import remote_code
from opencompass_fastvllm.checkpoints.contents import chat_template, is_named_a_reasoner
from opencompass_fastvllm.checkpoints.hubs import is_local
from opencompass_fastvllm.checkpoints.reasoning import model_thinks
from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.errors.wording import spell_argument
from opencompass_fastvllm.planning.gpus import local_gpus
from opencompass_fastvllm.planning.shapes import read_config
from opencompass_fastvllm.planning.workloads import ROOM_FOR_A_PROMPT, USUAL_OUTPUT_LIMIT
from opencompass_fastvllm.replicas.installed import known_models
from opencompass_fastvllm.tasks.published import R1_SAMPLING, published_for
from opencompass_fastvllm.traces import formats
from opencompass_fastvllm.workflows.config.conversion import FAST, SAMPLING_ONLY, shipped_sampling
from opencompass_fastvllm.workflows.evaluation.datasets import safe_name
from opencompass_fastvllm.workflows.evaluation.request import EvalRequest
from opencompass_fastvllm.workflows.typos import sampling_names

NON_THINKING_LIMIT = 4096
CPU_LIMIT = 1024  # on a CPU, one output of 4,096 tokens takes minutes
LISTS = ("allowed_token_ids", "bad_words", "stop_token_ids")
ASKS_TO_THINK: dict[str, dict[str, Any]] = {"deepseek_v32": {"thinking": True}}

Notify = Callable[[str], None]


def model_for(request: EvalRequest, notify: Notify) -> dict[str, Any]:
    """Return the model's config, which `lay_out` then completes."""
    path = absolute(request.model)
    # VLLMFastChat trusts a model's code unless it is told not to, as VLLMwithChatTemplate does.
    engine = {**request.engine, "trust_remote_code": request.trust_remote_code}
    sampling = {name: engine.pop(name) for name in request.engine if name in sampling_names()}
    config = read_config(path, engine.get("revision"))
    if not request.trust_remote_code and (file := code_needed(path, engine, bool(request.server))):
        raise ConfigError(remote_code.needs_trust(request.model, file))
    arguments, thinks = _template_arguments(request, path, config, notify)
    reasoning = {"budget": request.budget, "on_loop": request.on_loop}
    name = Path(os.path.abspath(request.lora or path)).name  # noqa: PTH100
    model = {
        "type": FAST,
        "abbr": safe_name(name.lower()),
        "path": path,
        "model_kwargs": engine,
        "generation_kwargs": _sampling(request, sampling, path, thinks, notify),
        "max_out_len_override": _output_limit(
            request, context_length_of(config, engine), thinks, notify
        ),
    }
    optional = {
        "base": request.base,
        "chat_template_kwargs": arguments,
        "lora_path": request.lora and absolute(request.lora),
        "reasoning": {key: value for key, value in reasoning.items() if value is not None},
        "servers": request.server,
    }
    return model | {key: value for key, value in optional.items() if value}


def _template_arguments(
    request: EvalRequest, path: str, config: Mapping[str, Any], notify: Notify
) -> tuple[dict[str, Any], bool]:
    """Return the arguments of the chat template, and whether the model then thinks."""
    engine = request.engine
    if request.base:
        notify("chat template: none, since this is a base model; thinking is still detected")
        return request.template_kwargs, is_named_a_reasoner(path)
    template = request.template_kwargs.get("chat_template") or chat_template(
        str(engine.get("tokenizer") or path), engine.get("revision")
    )
    arguments = ASKS_TO_THINK.get(str(config.get("model_type")), {}) | request.template_kwargs
    fmt = formats.named_in(template)
    thinks = model_thinks(path, engine, arguments)
    if fmt and thinks:
        notify(f"reasoning format: {fmt.name}, from the chat template")
    elif thinks:
        notify("reasoning format: found from its vocabulary and its outputs")
    else:
        notify(
            "reasoning format: none in the chat template; thinking in an output is still detected"
        )
    if arguments != request.template_kwargs:
        notify(f"chat template: {arguments}, since it would otherwise not think")
    return arguments, thinks


def code_needed(path: str, engine: Mapping[str, Any], is_served: bool) -> str | None:
    """Return a Python file of the model's that has to run here. A server loads its own model."""
    revision, tokenizer = engine.get("revision"), str(engine.get("tokenizer") or path)
    file = remote_code.tokenizer_code(tokenizer, engine.get("tokenizer_revision") or revision)
    return file or (None if is_served else remote_code.model_code(path, revision, known_models))


def context_length_of(config: dict[str, Any], engine: dict[str, Any]) -> int | None:
    """Return the context length: the one given to the engine, or else the model's own."""
    text = {**config, **(config.get("text_config") or {})}
    sizes = (engine.get("max_model_len"), text.get("max_position_embeddings"))
    return next((size for size in sizes if isinstance(size, int) and size > 0), None)


def absolute(name: str) -> str:
    """Make a local path absolute, so that the saved config works from any folder."""
    return str(Path(name).expanduser().absolute()) if is_local(name) else name


def _sampling(
    request: EvalRequest, others: Mapping[str, Any], path: str, thinks: bool, notify: Notify
) -> dict[str, Any]:
    shipped = shipped_sampling(path, request.engine.get("revision"))
    samples = shipped.pop("do_sample", "temperature" in shipped)
    sampling: dict[str, Any]
    if entry := published_for(path, request.template_kwargs):
        sampling, reason = dict(entry.sampling), "as its authors publish"
    elif samples:
        sampling, reason = {"temperature": 1.0, **shipped}, "from its generation_config.json"
    elif thinks:
        sampling, reason = dict(R1_SAMPLING), "as for R1, since greedy thinking tends to loop"
    else:
        sampling, reason = shipped | {"temperature": 0}, "since the model asks for no sampling"
    flags = {name: getattr(request, name) for name in ("temperature", "top_p", "top_k")}
    for name, value in others.items():
        is_one_item = name in LISTS and not isinstance(value, list | tuple | None)
        flags[name] = [value] if is_one_item else value
    if given := {name: value for name, value in flags.items() if value is not None}:
        sampling, reason = sampling | given, f"with your {' and '.join(given)}"
    if not sampling["temperature"]:
        for name in sorted(given.keys() & {*SAMPLING_ONLY} - {"temperature"}):
            raise ConfigError(
                f"{spell_argument(name)} does nothing when greedy. Set --temperature."
            )
        sampling = {name: sampling[name] for name in sampling if name not in SAMPLING_ONLY}
    words = [] if "temperature" in sampling else ["greedy"]
    words += [f"{name}={value}" for name, value in sampling.items()]
    notify(f"sampling: {', '.join(words)}, {reason}")
    return sampling


def _output_limit(
    request: EvalRequest, context_length: int | None, thinks: bool, notify: Notify
) -> int:
    if limit := request.max_tokens:
        reason = "as you asked"
    else:
        if thinks:
            limit, reason = USUAL_OUTPUT_LIMIT, "for a reasoning model"
        elif request.server or local_gpus():
            limit, reason = NON_THINKING_LIMIT, "for a model that does not think"
        else:
            limit, reason = CPU_LIMIT, "for a model that does not think, on a CPU"
        if context_length and limit > (
            room := context_length - min(ROOM_FOR_A_PROMPT, context_length // 4)
        ):
            limit, reason = (
                room,
                f"which leaves room for a prompt in its context length of {context_length:,}",
            )
    notify(f"output limit: {limit:,} tokens for every dataset, {reason}")
    return limit
