"""Encodes prompts with Mistral's own tokenizer, which turns messages directly into tokens."""

from array import array

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.prompts.encoder import Prompt, PromptEncoder

OTHER_TOKENIZER = (
    "set model_kwargs tokenizer to a folder that has the model's tokenizer.json and chat template, "
    "and no tekken.json"
)


class MistralEncoder(PromptEncoder):
    def check(self, path: str) -> None:
        if self.has_own_template:
            raise ConfigError(
                f"{path} has Mistral's own tokenizer, which takes no template. Remove "
                f"chat_template and fastchat_template, or {OTHER_TOKENIZER}."
            )
        super().check(path)

    def require_vision(self, name: str) -> None:
        raise ConfigError(
            f"{name} holds an image, and only text can go through Mistral's own tokenizer here. "
            f"If the model sees images, {OTHER_TOKENIZER}."
        )

    def render(self, prompt: Prompt) -> str:
        """Return the prompt as text. A final assistant message is left open, as a transcript."""
        is_transcript = self.to_messages(prompt)[-1]["role"] == "assistant"
        return str(self._tokenizer.decode(self._tokens(prompt, is_transcript)))

    def encode(self, prompt: Prompt) -> "array[int]":
        return array("i", self._tokens(prompt, is_transcript=False))

    def _tokens(self, prompt: Prompt, is_transcript: bool) -> list[int]:
        tokens: list[int] = self._tokenizer.loaded.apply_chat_template(
            [self._adapt_content(message) for message in self.to_messages(prompt)],
            add_generation_prompt=not is_transcript,
            continue_final_message=is_transcript,
            tokenize=True,
            return_dict=False,
            **self.template_kwargs,
        )
        return tokens
