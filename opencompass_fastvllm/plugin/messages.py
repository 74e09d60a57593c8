"""Convert OpenCompass's prompts to chat messages, and to text."""

import math
from collections.abc import Mapping
from typing import Any

from opencompass.models.base import LMTemplateParser
from opencompass.utils.prompt import PromptList

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.plugin import hooks
from opencompass_fastvllm.prompts.encoder import Dialect, Message, Prompt
from opencompass_fastvllm.prompts.image_sources import plain_blocks
from opencompass_fastvllm.prompts.likelihood import Scorer

OPENCOMPASS_ROLES = {"user": "HUMAN", "assistant": "BOT", "system": "SYSTEM"}
CHAT_ROLES = {role: chat_role for chat_role, role in OPENCOMPASS_ROLES.items()}


def to_messages(prompt: Prompt) -> list[Message]:
    if not isinstance(prompt, str | list | tuple):
        raise ConfigError(f"a prompt is a string or a list of messages, not {prompt!r:.80}")
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    items = [
        {"role": "HUMAN", "prompt": item} if isinstance(item, str) else item for item in prompt
    ]
    for item in items:
        if not (isinstance(item, Mapping) and "role" in item and {"prompt", "content"} & {*item}):
            raise ConfigError(f"a message needs a role and a content or prompt: {item!r:.80}")

    roles = [OPENCOMPASS_ROLES.get(item["role"], item["role"]) for item in items]
    if all(isinstance(item.get("prompt"), str) for item in items) and CHAT_ROLES.keys() >= set(
        roles
    ):
        opencompass_form = [{**item, "role": role} for item, role in zip(items, roles, strict=True)]
        return hooks.chat_messages(opencompass_form)

    messages = []
    for item in items:
        # Arrow pads a column's messages with the keys of the others, such as tool_calls.
        given = {key: value for key, value in item.items() if value is not None}
        message = {"content": item.get("prompt"), **given}
        message.pop("prompt", None)
        if isinstance(message["content"], list | tuple):
            message["content"] = plain_blocks(message["content"])
        messages.append({**message, "role": CHAT_ROLES.get(item["role"], item["role"])})
    if messages[-1] == {"role": "assistant", "content": ""}:  # a slot for the answer
        messages.pop()
    return messages


class BaseParser(LMTemplateParser):
    """The VLLM class's parser, which makes text. It lets chat messages through to the encoder."""

    def parse_template(self, prompt_template: Any, mode: str) -> Any:
        is_list = isinstance(prompt_template, list) and not isinstance(prompt_template, PromptList)
        if is_list and prompt_template and isinstance(prompt_template[0], dict):
            return prompt_template
        return super().parse_template(prompt_template, mode)


class TextParser:
    """Renders prompts as text, the only form that the PPL and LL inferencers can record."""

    def __init__(self, parser: Any, scorer: Scorer) -> None:
        self._parser = parser
        self._scorer = scorer

    def parse_template(self, template: Any, mode: str) -> Any:
        if isinstance(template, PromptList | str) or (template and isinstance(template[0], dict)):
            return self._scorer.text(self._parser.parse_template(template, mode) or "")
        return [self.parse_template(item, mode) for item in template]


def mark_unscored(row: dict[str, Any]) -> None:
    """Clear a row's prediction if a label could not be scored. OpenCompass would pick one."""
    labels = [value for key, value in row.items() if key.startswith("label: ")]
    scores = [label.get("PPL", label.get("Loglikelihood")) for label in labels]
    all_scored = all(map(math.isfinite, scores))
    row.update(output_tokens=0, finish_reason="stop" if all_scored else "prompt_too_long")
    if not all_scored:
        row["prediction"] = ""


DIALECT = Dialect(to_messages, hooks.render_with_fastchat)
