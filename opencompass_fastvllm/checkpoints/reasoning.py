"""Decides whether a model thinks before it answers, without loading its tokenizer."""

from collections.abc import Mapping
from typing import Any

from opencompass_fastvllm.checkpoints.contents import chat_template, is_named_a_reasoner
from opencompass_fastvllm.checkpoints.hubs import locate
from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.traces import formats

THINKING_SWITCHES = ("enable_thinking", "thinking")
EFFORTS_WITHOUT_THINKING = ("no_think", "none", "off")
MISTRAL_VOCABULARY = "tekken.json"


def model_thinks(
    path: str,
    engine: Mapping[str, Any],
    template_kwargs: Mapping[str, Any],
    cue: str = "",
    own_format: formats.Format | None = None,
) -> bool:
    """Return whether the model will think with these settings.

    Args:
        path: The model's folder or hub name.
        engine: Its `model_kwargs`.
        template_kwargs: Its `chat_template_kwargs`.
        cue: `PromptEncoder.answer_cue()`, if a tokenizer is loaded. A cue that opens or closes
            the thinking settles the question.
        own_format: The thinking markers that the user set, if any.
    """
    if fmt := own_format or formats.named_in(cue):
        if fmt.is_left_open(cue):
            return True
        if fmt.end in cue:
            return False
    if not all(template_kwargs.get(switch, True) for switch in THINKING_SWITCHES):
        return False
    if template_kwargs.get("reasoning_effort") in EFFORTS_WITHOUT_THINKING:
        return False
    if own_format or "thinking" in template_kwargs or is_named_a_reasoner(path):
        return True
    tokenizer = str(engine.get("tokenizer") or path)
    revision = engine.get("tokenizer_revision") or engine.get("revision")
    if template := template_kwargs.get("chat_template") or chat_template(tokenizer, revision):
        # Hunyuan's templates put their markers together from pieces.
        has_switch = "enable_thinking" in template or "no_think" in template
        return has_switch or formats.named_in(template) is not None
    return _has_magistral_tokens(tokenizer, revision)


def _has_magistral_tokens(tokenizer: str, revision: str | None) -> bool:
    """Look in Mistral's own tokenizer file, which comes with no chat template."""
    try:
        file = locate(tokenizer, revision, MISTRAL_VOCABULARY) / MISTRAL_VOCABULARY
        return f'"{formats.MAGISTRAL.start}"'.encode() in file.read_bytes()
    except (ConfigError, OSError):
        return False
