"""Encodes prompts to the same token ids as OpenCompass's `VLLMwithChatTemplate`."""

import threading
from array import array
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.prompts.image_sources import plain_blocks
from opencompass_fastvllm.traces import formats

Message = dict[str, Any]
Prompt = str | Sequence[Mapping[str, Any] | str]

PROBE = "A few words of no importance"


class Dialect(NamedTuple):
    """The functions that convert OpenCompass's prompt types, passed in to avoid importing it."""

    to_messages: Callable[[Prompt], list[Message]]
    render_with_fastchat: Callable[[list[Message], str], str]


class PromptEncoder:
    def __init__(
        self,
        tokenizer: Any,
        dialect: Dialect,
        fastchat_template: str | None,
        template_kwargs: Mapping[str, Any],
        vision: bool,
        today: datetime | None = None,
    ) -> None:
        self._tokenizer = tokenizer
        self.to_messages, self._render_with_fastchat = dialect
        self._fastchat_template = fastchat_template
        self.template_kwargs = template_kwargs
        self._vision = vision
        # Some templates print the date. Freeze it, so that prompts stay the same across a resume.
        self._clock = {"strftime_now": today.strftime} if today else {}
        self._needs_blocks = False
        # A fast tokenizer may change its own padding state as it encodes.
        self._encoding = threading.Lock()

    def check(self, path: str) -> None:
        """Raise now if the chat template cannot render even a simple prompt."""
        try:
            # Some vision templates drop a message's content unless it is a list of blocks.
            self._needs_blocks = self._vision and PROBE not in self.render(PROBE)
            self.encode(PROBE)
        except Exception as error:
            # Checked only after a failure, because DeepSeek's tokenizers render without a template.
            has_template = getattr(self._tokenizer, "chat_template", True)
            if not (has_template or self.has_own_template):
                raise ConfigError(
                    f"The tokenizer of {path} has no chat template. For a base model, set "
                    "base=True. To give it one, set chat_template_kwargs=dict(chat_template=...) "
                    "or fastchat_template."
                ) from error
            setting = "fastchat_template" if self._fastchat_template else "chat_template_kwargs"
            raise ConfigError(
                f"The chat template of {path} cannot render a message: "
                f"{type(error).__name__}: {error}. Check {setting}."
            ) from error

    @property
    def has_own_template(self) -> bool:
        return bool(self._fastchat_template) or "chat_template" in self.template_kwargs

    @cached_property
    def template(self) -> str:
        own = self.template_kwargs.get("chat_template")
        return str(own or getattr(self._tokenizer, "chat_template", ""))

    @cached_property
    def format(self) -> formats.Format:
        in_cue = formats.named_in(self.answer_cue())
        config = getattr(self._tokenizer, "init_kwargs", {})
        declared = getattr(self._tokenizer, "response_template", None)
        return (
            in_cue
            or formats.declared_in(declared or config.get("response_template"))
            or formats.of_model(self.template, self._tokenizer.get_vocab())
        )

    def render(self, prompt: Prompt) -> str:
        messages = [self._adapt_content(message) for message in self.to_messages(prompt)]
        if self._fastchat_template:
            return self._render_with_fastchat(messages, self._fastchat_template)
        clock = self._clock if "strftime_now" in self.template else {}
        arguments = {**clock, **self.template_kwargs}
        text: str = self._tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=False, **arguments
        )
        return text

    def require_vision(self, name: str) -> None:
        if not self._vision or self._fastchat_template:
            raise ConfigError(
                f"{name} holds an image, and this model reads only text. Give the dataset to a "
                "vision model, with no fastchat_template."
            )

    def _adapt_content(self, message: Message) -> Message:
        content = message["content"]
        if isinstance(content, str) and self._needs_blocks:
            return {**message, "content": plain_blocks([content])}
        if isinstance(content, list) and not self._vision:
            return {**message, "content": "\n".join(block.get("text", "") for block in content)}
        return message

    def transcript(self, prompt: Prompt) -> str:
        """Render a dialogue up to the end of its last message, with no generation prompt."""
        messages = self.to_messages(prompt)
        if not messages:
            return ""
        *earlier, last = messages
        before = self.render([*earlier, {**last, "content": PROBE}]).rpartition(PROBE)[0]
        return before + str(last["content"])

    def answer_cue(self) -> str:
        """Return the template's text between the user's message and the model's output."""
        return self.render(PROBE).rpartition(PROBE)[2]

    def encode(self, prompt: Prompt) -> "array[int]":
        text = self.render(prompt)
        # A chat template writes its own start token. FastChat leaves that to the tokenizer.
        return self.tokenize(text, add_special_tokens=bool(self._fastchat_template))

    def tokenize(self, text: str, add_special_tokens: bool = False) -> "array[int]":
        with self._encoding:
            return array("i", self._tokenizer.encode(text, add_special_tokens=add_special_tokens))
