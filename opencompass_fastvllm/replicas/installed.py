"""Checks settings against the installed vLLM, before any weights load."""

import dataclasses
import functools
import inspect
from collections.abc import Mapping
from importlib import metadata
from typing import Annotated, Any

from msgspec import Meta, convert
from packaging.version import Version

from opencompass_fastvllm.errors import ConfigError, EngineError, reject_unknown
from opencompass_fastvllm.settings.extensions import (
    BESIDE_PACKED_KV,
    EXTENSIBLE_VLLM,
    OUR_KWARGS,
    PACK,
    PACK_KV,
    ours_among,
)
from opencompass_fastvllm.settings.offload import CONNECTOR_KWARGS, OFFLOAD_KV, OFFLOADING_VLLM

OLDEST_VLLM = Version("0.13.0")
TRANSFORMERS_ONLY = {
    "attn_implementation": "Remove it.",
    "device_map": "Remove it, and give several GPUs as tensor_parallel_size.",
}

# The sampling options that `vllm serve` accepts, with the ranges we can check without vLLM.
SERVER_SAMPLING: dict[str, Any] = {
    "frequency_penalty": Annotated[float, Meta(ge=-2, le=2)],
    "min_p": Annotated[float, Meta(ge=0, le=1)],
    "min_tokens": Annotated[int, Meta(ge=0)],
    "presence_penalty": Annotated[float, Meta(ge=-2, le=2)],
    "repetition_penalty": Annotated[float, Meta(gt=0)],
    "stop": str | list[str],
    "temperature": Annotated[float, Meta(ge=0)],
    "top_k": Annotated[int, Meta(ge=-1)],
    "top_p": Annotated[float, Meta(gt=0, le=1)],
    **dict.fromkeys(("allowed_token_ids", "stop_token_ids"), list[int]),
    **dict.fromkeys(("ignore_eos", "include_stop_str_in_output", "skip_special_tokens"), bool),
    **dict.fromkeys(("bad_words", "logit_bias", "max_tokens", "n", "seed"), Any),
    **dict.fromkeys(("spaces_between_special_tokens", "structured_outputs"), Any),
}


@functools.cache
def has_vllm() -> bool:
    """Return whether vLLM is usable here. A client of servers or of Ray may run without it."""
    try:
        require_vllm()
    except EngineError:
        return False
    return True


def require_vllm() -> None:
    try:
        import vllm

        _ = vllm.LLM  # the package is lazy: this is the import that breaks
    except Exception as error:
        raise EngineError(
            f"vLLM cannot be imported: {type(error).__name__}: {error}. "
            "docs/install.md shows how to install it beside OpenCompass."
        ) from error
    if Version("0.1") < Version(vllm.__version__) < OLDEST_VLLM:  # source builds are 0.1.dev
        raise EngineError(
            f"vLLM {vllm.__version__} is too old: install {OLDEST_VLLM} or later. Installers "
            "fall back to old ones to meet OpenCompass's numpy<2; see docs/install.md."
        )


def gpu_build() -> Version | None:
    """Return the installed vLLM's version if it is a CUDA build, without importing it."""
    try:
        version = Version(metadata.version("vllm"))
    except metadata.PackageNotFoundError:
        return None
    return None if str(version.local).startswith(("cpu", "rocm", "xpu")) else version


def takes_extensions() -> bool:
    """Return whether this vLLM supports our speculative decoding, attention and packed weights."""
    return (gpu_build() or OLDEST_VLLM) >= Version(EXTENSIBLE_VLLM)


def check_engine_kwargs(kwargs: Mapping[str, Any]) -> None:
    if kwargs.get(PACK) and kwargs.get("quantization"):
        raise ConfigError(f"model_kwargs has {PACK} and quantization. Remove one of them.")
    for name in kwargs.keys() & TRANSFORMERS_ONLY:
        raise ConfigError(f"model_kwargs {name} is for Transformers. {TRANSFORMERS_ONLY[name]}")
    if not has_vllm():
        return
    if (ours := ours_among(kwargs)) and not takes_extensions():
        raise ConfigError(
            f"model_kwargs {min(ours)} needs a GPU and vLLM {EXTENSIBLE_VLLM} or later. Remove "
            "it, or upgrade as docs/install.md shows."
        )
    if kwargs.get(OFFLOAD_KV):
        _check_offload(kwargs)
    for name, allowed in BESIDE_PACKED_KV.items():
        if (
            kwargs.get(PACK_KV)
            and str(kwargs.get(name) or allowed[0]).split(".")[-1] not in allowed
        ):
            raise ConfigError(
                f"model_kwargs has {PACK_KV} and {name}={kwargs[name]!r}, but a packed KV cache "
                "holds bfloat16 numbers for our own attention backend. Remove one of them."
            )
    from vllm import LLM, EngineArgs

    known = {*OUR_KWARGS, OFFLOAD_KV, *(field.name for field in dataclasses.fields(EngineArgs))}
    known |= inspect.signature(LLM.__init__).parameters.keys()
    reject_unknown(kwargs, known - {"self", "kwargs", "model"}, "model_kwargs")


def _check_offload(kwargs: Mapping[str, Any]) -> None:
    if (gpu_build() or OLDEST_VLLM) < Version(OFFLOADING_VLLM):
        raise ConfigError(
            f"model_kwargs {OFFLOAD_KV} needs a GPU and vLLM {OFFLOADING_VLLM} or later. Remove "
            "it, or upgrade as docs/install.md shows."
        )
    for name in filter(kwargs.get, CONNECTOR_KWARGS):
        raise ConfigError(f"model_kwargs has {OFFLOAD_KV} and {name}. Remove one of them.")


def sampling_option_names() -> set[str]:
    if not has_vllm():
        return set(SERVER_SAMPLING)
    from vllm import SamplingParams

    return {name for name in SamplingParams.__struct_fields__ if not name.startswith("_")}


def check_sampling_values(sampling: Mapping[str, Any]) -> None:
    for name, value in sampling.items():
        try:
            if has_vllm():
                from vllm import SamplingParams

                SamplingParams(**{"max_tokens": None, name: value})
            else:
                convert(value, SERVER_SAMPLING[name])
        except Exception as error:
            raise ConfigError(f"generation_kwargs {name}={value!r} cannot work: {error}") from None


def known_models() -> set[str]:
    """Return the model types and the architectures that vLLM has code for."""
    if not has_vllm():
        return set()
    from vllm import ModelRegistry
    from vllm.transformers_utils import config

    return {*ModelRegistry.get_supported_archs(), *getattr(config, "_CONFIG_REGISTRY", ())}


def load_tokenizer(path: str, engine_kwargs: Mapping[str, Any]) -> Any:
    """Load the tokenizer as the engine will, since vLLM corrects the class for some models."""
    name = engine_kwargs.get("tokenizer") or path
    options = {
        "trust_remote_code": engine_kwargs.get("trust_remote_code", True),
        "revision": engine_kwargs.get("tokenizer_revision") or engine_kwargs.get("revision"),
    }
    if not has_vllm():
        from transformers import AutoTokenizer

        return AutoTokenizer.from_pretrained(name, **options)
    from vllm.tokenizers import get_tokenizer

    return get_tokenizer(
        name, tokenizer_mode=engine_kwargs.get("tokenizer_mode", "auto"), **options
    )
