"""Checks sampling settings against what the installed vLLM takes."""

import logging
from collections.abc import Mapping
from typing import Any

from opencompass_fastvllm.errors import ConfigError, reject_unknown
from opencompass_fastvllm.replicas import installed
from opencompass_fastvllm.settings.sampling import HF_CHOICES, HF_MECHANICS, HF_SPELLINGS, Sampling

log = logging.getLogger(__name__)
UNSUPPORTED = {
    "detokenize": "Remove it: predictions are always text.",
    "max_length": "Use max_tokens for the output, or model_kwargs max_model_len for the total.",
    "output_kind": "Remove it: predictions are always whole.",
    "truncate_prompt_tokens": "Use the model's truncate_prompts=True.",
}


def checked(kwargs: Mapping[str, Any]) -> Sampling:
    for name, fix in UNSUPPORTED.items():
        if name in kwargs:
            raise ConfigError(f"generation_kwargs {name} is not supported. {fix}")
    if kwargs.get("num_beams", 1) != 1:
        raise ConfigError("generation_kwargs num_beams: beam search is not supported. Remove it.")
    known = installed.sampling_option_names() | HF_SPELLINGS.keys() | HF_MECHANICS | HF_CHOICES
    reject_unknown(kwargs, known - UNSUPPORTED.keys(), "generation_kwargs")
    parsed = Sampling.parse(kwargs)
    installed.check_sampling_values({name: kwargs[name] for name in kwargs.keys() - HF_CHOICES})
    return parsed


def warn_of_surprises(given: Mapping[str, Any]) -> None:
    temperature = given.get("temperature", 0)
    if given.get("do_sample") and not temperature:
        log.warning(
            "do_sample=True without a temperature is greedy, as in VLLMwithChatTemplate. To "
            "sample, add a temperature to generation_kwargs."
        )
    if given.get("do_sample") is False and temperature:
        log.warning(
            "do_sample=False is ignored, as in VLLMwithChatTemplate: temperature=%s samples. For "
            "greedy decoding set temperature=0.",
            temperature,
        )
    if (n := given.get("n", 1)) not in (1, given.get("num_return_sequences")):
        log.warning(
            "generation_kwargs n=%d: OpenCompass scores only the first of these, so only it is "
            "generated. Put n=%d on the dataset to average repeats, or set "
            "num_return_sequences=%d for a list of outputs in each row.",
            *(n, n, n),
        )
