"""Check that a model's chat template accepts a dataset's real prompts."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from opencompass.openicl import ChatInferencer, GenInferencer, ZeroRetriever
from opencompass.registry import ICL_INFERENCERS, ICL_PROMPT_TEMPLATES

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.plugin.config import is_a
from opencompass_fastvllm.plugin.preflight.findings import PreflightFinding
from opencompass_fastvllm.prompts.encoder import Message
from opencompass_fastvllm.prompts.image_sources import image_locations
from opencompass_fastvllm.settings.datasets import inferencer_of

# Several rows are tried, since one bad row does not stop a run.
ROWS_TRIED = 3


def check(name: str, dataset: Any, loaded: Any, model: Any) -> Iterator[PreflightFinding]:
    encoder, problems = model.chat_model.encoder, []
    try:
        chats = list(_first_chats(dataset, loaded, model))
    except Exception:  # it may need the examples that its own retriever finds
        return
    for chat in chats:
        try:
            encoder.encode(chat)
            if list(image_locations(chat)):
                encoder.require_vision("it")
            return
        except ConfigError as error:
            problems.append(str(error))
        except Exception as error:
            problems.append(
                f"the chat template of {model.path} refuses its prompts ({error}). Change the "
                "dataset's prompt_template, or give a chat_template in chat_template_kwargs."
            )
    yield from (PreflightFinding(name, problem) for problem in problems[:1])


def _first_chats(dataset: Any, loaded: Any, model: Any) -> Iterator[list[Message]]:
    """Yield the first rows' chats, without the examples that a retriever is slow to find."""
    infer, inferencer = dataset["infer_cfg"], inferencer_of(dataset)
    retriever, rows = ZeroRetriever(loaded), range(min(ROWS_TRIED, len(loaded.test)))
    templates = {
        name: ICL_PROMPT_TEMPLATES.build(infer[name])
        for name in ("ice_template", "prompt_template")
        if name in infer
    }
    to_messages = model.chat_model.encoder.to_messages
    if is_a(inferencer, ICL_INFERENCERS, ChatInferencer):
        template = templates.get("prompt_template")
        chats = ChatInferencer.get_chat_list(
            SimpleNamespace(), [()] * len(rows), retriever, template
        )
        yield from map(_first_turn, chats)
    elif is_a(inferencer, ICL_INFERENCERS, GenInferencer):
        for row in rows:
            examples = retriever.generate_ice([], templates.get("ice_template"))
            prompt = retriever.generate_prompt_for_generate_task(row, examples, **templates)
            chat = to_messages(model.parse_template(prompt, mode="gen"))
            yield _first_turn(chat) if inferencer.get("multiround") else chat


def _first_turn(chat: list[Message]) -> list[Message]:
    return chat[: [message["role"] for message in chat].index("user") + 1]
