"""Loads the tokenizer that vLLM would choose for a model, and the encoder that suits it."""

from datetime import datetime
from typing import Any

from opencompass_fastvllm.checkpoints import contents, hubs, mistral
from opencompass_fastvllm.checkpoints.tokenizer import decoder, require_vocabulary
from opencompass_fastvllm.prompts.base import BaseEncoder
from opencompass_fastvllm.prompts.encoder import Dialect, PromptEncoder
from opencompass_fastvllm.prompts.mistral import MistralEncoder
from opencompass_fastvllm.replicas import installed
from opencompass_fastvllm.settings.model import Located, ModelSettings


def load_encoder(
    settings: ModelSettings, located: Located, dialect: Dialect, today: datetime | None
) -> tuple[Any, PromptEncoder]:
    path, vision, spec = located
    mode = contents.tokenizer_mode(hubs.locate(path, settings.revision), spec.kwargs)
    if mode in contents.TOKENIZER_MODES.values() and "chat_template" in settings.template_kwargs:
        mode = "hf"  # the same vocabulary, but this tokenizer uses the user's template
    loaded = installed.load_tokenizer(path, {**spec.kwargs, "tokenizer_mode": mode})
    tokenizer, kind = mistral.adapted(loaded), PromptEncoder
    if settings.base:
        kind, vision = BaseEncoder, False
    elif isinstance(tokenizer, mistral.MistralTokenizer):
        kind, vision = MistralEncoder, False
    elif vision and not tokenizer.chat_template:
        tokenizer.chat_template = contents.processors_template(path, settings.revision)
    encoder = kind(
        tokenizer, dialect, settings.fastchat_template, settings.template_kwargs, vision, today
    )
    name = spec.kwargs.get("tokenizer") or path
    require_vocabulary(name, encoder.tokenize, decoder(tokenizer))
    encoder.check(path)
    return tokenizer, encoder
