"""Encodes a base model's prompts as plain text, to the same ids as OpenCompass's `VLLM` class."""

from array import array
from collections.abc import Sequence

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.prompts.encoder import Message, Prompt, PromptEncoder

BETWEEN_MESSAGES = "\n\n"


class BaseEncoder(PromptEncoder):
    def check(self, path: str) -> None:
        """There is no chat template that could fail."""

    def require_vision(self, name: str) -> None:
        raise ConfigError(
            f"{name} holds an image, and only a chat template can place one. Give the dataset to "
            "a vision model with its chat template."
        )

    def render(self, prompt: Prompt) -> str:
        return prompt if isinstance(prompt, str) else as_text(self.to_messages(prompt))

    def encode(self, prompt: Prompt) -> "array[int]":
        return self.tokenize(self.render(prompt), add_special_tokens=True)


def as_text(messages: Sequence[Message]) -> str:
    """Join a chat into one text, in which each reply continues the message that it answers."""
    text = ""
    for message in messages:
        if text and message["role"] != "assistant":
            text += BETWEEN_MESSAGES
        elif text and not text[-1].isspace():
            text += " "
        text += text_of(message)
    return text


def text_of(message: Message) -> str:
    content = message["content"]
    if isinstance(content, list):
        return "\n".join(block["text"] for block in content if block.get("text"))
    return str(content)
