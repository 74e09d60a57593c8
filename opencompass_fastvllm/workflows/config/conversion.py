"""Convert other model classes' configs to VLLMFastChat, with the same sampling."""

import contextlib
import itertools
import json
from collections.abc import Mapping
from typing import Any

from opencompass_fastvllm.checkpoints import hubs
from opencompass_fastvllm.errors import ConfigError

FAST = "opencompass_fastvllm.VLLMFastChat"
SHARED = (
    "abbr", "batch_size", "chat_template_kwargs", "fastchat_template", "max_out_len", "max_seq_len",
    "meta_template", "path", "pred_postprocessor", "run_cfg", "stop_words", "summarizer_abbr",
    "tokenizer_only",
)  # fmt: skip
SAMPLING_ONLY = ("temperature", "top_k", "top_p", "min_p")
TRANSFORMERS_DEFAULTS = {"temperature": 1.0, "top_k": 50}
# These only affect where or how fast the model runs, which vLLM decides itself.
HF_PLACEMENT = {"attn_implementation", "device_map", "low_cpu_mem_usage", "use_flash_attention_2"}
HF_PADDING = {"padding_side", "truncation_side", "trust_remote_code", "use_fast"}
TURBOMIND_DEFAULTS = {"top_k": 50}
TURBOMIND_SPEED = {"cache_max_entry_count", "enable_prefix_caching", "max_batch_size"}
TURBOMIND_NAMES = {
    "dtype": "dtype", "revision": "revision", "session_len": "max_model_len",
    "tp": "tensor_parallel_size",
}  # fmt: skip


def from_huggingface(model: Mapping[str, Any]) -> dict[str, Any]:
    loading = dict(model.get("model_kwargs") or {})
    engine = {
        name: loading.pop(name) for name in ("revision", "trust_remote_code") if name in loading
    }
    tokenizing = dict(model.get("tokenizer_kwargs") or {})
    for options, name in itertools.product((tokenizing, loading), ("token", "use_auth_token")):
        if token := options.pop(name, None):
            engine["hf_token"] = token
    if dtype := loading.pop("torch_dtype", None) or loading.pop("dtype", None):
        engine["dtype"] = {"float": "float32"}.get(name := str(dtype).removeprefix("torch."), name)
    _refuse(model, "model_kwargs", loading.keys() - HF_PLACEMENT)
    _refuse(model, "tokenizer_kwargs", tokenizing.keys() - HF_PADDING)
    _refuse(model, "peft_kwargs", set(model.get("peft_kwargs") or ()))
    if model.get("tokenizer_path"):
        engine["tokenizer"] = model["tokenizer_path"]
    engine["tensor_parallel_size"] = max(1, model.get("run_cfg", {}).get("num_gpus", 1))

    # transformers, unlike VLLMwithChatTemplate, takes its defaults from generation_config.json.
    with hubs.signed_in(engine.get("hf_token")):
        shipped = shipped_sampling(model["path"], engine.get("revision"))
    sampling = TRANSFORMERS_DEFAULTS | shipped | dict(model.get("generation_kwargs") or {})
    return _common(model, engine, sampling, model.get("peft_path"), model.get("mode") == "mid")


def from_turbomind(model: Mapping[str, Any]) -> dict[str, Any]:
    given = dict(model.get("engine_config") or {})
    adapters = list((given.pop("adapters", None) or {}).values())
    if len(adapters) > 1:
        _refuse(model, "engine_config", {"several adapters"})
    _refuse(model, "engine_config", given.keys() - TURBOMIND_NAMES.keys() - TURBOMIND_SPEED)
    engine = {ours: given[theirs] for theirs, ours in TURBOMIND_NAMES.items() if theirs in given}

    sampling = dict(model.get("gen_config") or {})
    if "random_seed" in sampling:
        sampling["seed"] = sampling.pop("random_seed")
    if sampling.get("do_sample") and "temperature" not in sampling:
        _refuse(model, "gen_config", {"do_sample without a temperature"})
    adapter, truncates = next(iter(adapters), None), bool(model.get("drop_middle"))
    return _common(model, engine, TURBOMIND_DEFAULTS | sampling, adapter, truncates)


def from_vllm(model: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the class for base models, which is on vLLM already."""
    if model.get("mode") == "mid":  # it cuts elsewhere than `truncate_prompts` does
        _refuse(model, "config", {"mode='mid'"})
    # It ignores do_sample, leaves vLLM's default temperature, and overwrites the other two.
    sampling = {"temperature": 1.0, **(model.get("generation_kwargs") or {}), "do_sample": True}
    sampling = {name: sampling[name] for name in sampling if name not in ("max_tokens", "stop")}
    engine, shared = dict(model.get("model_kwargs") or {}), {**model, "min_out_len": None}
    return _common(shared, engine, sampling, model.get("lora_path"), False) | {"base": True}


BY_CLASS = {
    "VLLM": from_vllm,
    "HuggingFacewithChatTemplate": from_huggingface,
    "TurboMindModelwithChatTemplate": from_turbomind,
}


def _common(
    model: Mapping[str, Any],
    engine: dict[str, Any],
    sampling: dict[str, Any],
    adapter: str | None,
    truncates: bool,
) -> dict[str, Any]:
    if not sampling.pop("do_sample", False):
        sampling = {name: value for name, value in sampling.items() if name not in SAMPLING_ONLY}
    sampling.pop("max_new_tokens", None)  # both classes replace it with max_out_len
    if model.get("min_out_len"):
        sampling["min_new_tokens"] = model["min_out_len"]
    converted = {name: model[name] for name in SHARED if model.get(name) is not None}
    if truncates:
        converted["truncate_prompts"] = True
        if model.get("max_seq_len"):
            engine["max_model_len"] = model["max_seq_len"]
    converted |= {"type": FAST, "model_kwargs": engine, "generation_kwargs": sampling}
    return converted | ({"lora_path": adapter} if adapter else {})


def shipped_sampling(path: str, revision: str | None) -> dict[str, Any]:
    """Return the sampling settings in a model's generation_config.json."""
    file, wanted = "generation_config.json", (*SAMPLING_ONLY, "do_sample", "repetition_penalty")
    with contextlib.suppress(ConfigError):
        shipped = json.loads((hubs.locate(path, revision, file) / file).read_bytes())
        return {name: shipped[name] for name in wanted if name in shipped}
    return {}


def _refuse(model: Mapping[str, Any], where: str, names: set[str]) -> None:
    if names:
        raise ConfigError(
            f"{model.get('abbr', model['path'])} cannot be converted: its {where} has "
            f"{', '.join(sorted(names))}, which may change its output. Remove that, or write "
            "this model as a VLLMFastChat yourself."
        )
