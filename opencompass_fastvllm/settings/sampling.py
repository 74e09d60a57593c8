"""Turns `generation_kwargs`, in vLLM's or Hugging Face's spelling, into checked settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.settings.values import Positive, require

HF_SPELLINGS = {
    "eos_token_id": "stop_token_ids",
    "max_new_tokens": "max_tokens",
    "min_new_tokens": "min_tokens",
    "stop_strings": "stop",
}
# Hugging Face needs these to pad and cache. They have no bearing on the text.
HF_MECHANICS = {"bos_token_id", "pad_token_id", "use_cache"}
HF_CHOICES = {"do_sample", "num_beams", "num_return_sequences"}
WITHOUT_EFFECT = ("do_sample", "n", "num_beams", "spaces_between_special_tokens")
VALUES: dict[str, Any] = {
    "max_tokens": Positive | None, "n": Positive, "num_return_sequences": Positive, "seed": int,
}  # fmt: skip


@dataclass(frozen=True)
class Sampling:
    """Sampling settings. vLLM gets `for_engine`; we apply the rest across a sample's requests."""

    for_engine: dict[str, Any]
    max_tokens: int | None
    min_tokens: int
    stop: list[str] | None
    seed: int | None
    sequences: int
    skip_special_tokens: bool | None
    keep_stop_text: bool

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "Sampling":
        """Parse generation_kwargs that are in vLLM's spelling."""
        rest = {"temperature": 0, **given}
        for name, expected in VALUES.items():
            if name in rest:
                require(f"generation_kwargs {name}", rest[name], expected)
        for name in WITHOUT_EFFECT:
            rest.pop(name, None)
        stop = rest.pop("stop", None)
        return cls(
            max_tokens=rest.pop("max_tokens", None),
            min_tokens=rest.pop("min_tokens", 0),
            stop=[stop] if isinstance(stop, str) else stop,
            seed=rest.pop("seed", None),
            sequences=rest.pop("num_return_sequences", 1),
            skip_special_tokens=rest.pop("skip_special_tokens", None),
            keep_stop_text=rest.pop("include_stop_str_in_output", False),
            for_engine=rest,
        )


def respelled(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings in vLLM's spelling, keeping `num_return_sequences` for OpenCompass."""
    # max_tokens=None means "up to the context length". Any other None means "not set".
    given = {
        name: value
        for name, value in kwargs.items()
        if name not in HF_MECHANICS and (value is not None or name == "max_tokens")
    }
    if isinstance(given.get("eos_token_id"), int):
        given["eos_token_id"] = [given["eos_token_id"]]
    for hf_name, vllm_name in HF_SPELLINGS.items():
        if hf_name in given:
            value = given.pop(hf_name)
            if given.setdefault(vllm_name, value) != value:
                raise ConfigError(
                    f"generation_kwargs has {hf_name}={value!r} and "
                    f"{vllm_name}={given[vllm_name]!r}, which are one setting. Keep one."
                )
    return given
