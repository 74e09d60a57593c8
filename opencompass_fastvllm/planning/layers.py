"""Reads each layer's attention from a config.json: its weights, and its use of the KV cache."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.planning.kv_formats import FP8, KV_FORMATS, PACKED_KV, KVFormat
from opencompass_fastvllm.settings.extensions import PACK_KV

Config = Mapping[str, Any]

FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"
COUNTED_AS_FULL = ("attention", "chunked_attention")
INDEXED = ("indexed_attention", "deepseek_sparse_attention")
# Without layer_types, one layer in this many is full and the rest slide. With 0, all slide.
FULL_LAYER_EVERY = {
    "cohere2": 4, "gemma2": 2, "gemma3_text": 6, "gemma4_text": 6, "gpt_oss": 2, "mistral": 0,
    "mixtral": 0, "phi3": 0, "starcoder2": 0,
}  # fmt: skip
# With an indexer, an FP8 latent has four 32-bit scales, and its rotary part stays in 16 bits.
LATENT_SCALE_BYTES = 16
INDEX_BYTES_EACH = 1 + 4 / 128  # always FP8, with a 32-bit scale for each 128


class Unsized(ConfigError):
    """The planner cannot work out this model's size from its config."""


@dataclass(frozen=True)
class Layer:
    kind: Literal["heads", "latent", "linear"]
    parameters: float
    kv_heads: int = 1
    head_bytes: float = 0  # of one token in one KV head
    window: int | None = None
    state_bytes: float = 0  # of one sequence
    copied_parameters: float = 0  # of `parameters`, those that every GPU holds whole

    def token_bytes(self, num_gpus: int) -> float:
        """Return one token's KV bytes on one GPU. Heads are copied if GPUs outnumber them."""
        return max(1, self.kv_heads // num_gpus) * self.head_bytes

    def splits_over(self, num_gpus: int) -> bool:
        may_copy = self.kind != "linear" and num_gpus % self.kv_heads == 0
        return may_copy or self.kv_heads % num_gpus == 0


def declares_a_window(text: Config) -> bool:
    return bool(text.get("sliding_window") and text.get("use_sliding_window", True))


def kv_format_of(engine: Config, value_bytes: int) -> KVFormat:
    if engine.get(PACK_KV):
        return PACKED_KV
    name = engine.get("kv_cache_dtype") or "auto"
    if name != "auto" and name not in KV_FORMATS:
        raise Unsized(f"Cannot size a KV cache in {name}. It can still be run.")
    return KV_FORMATS.get(name, KVFormat(8 * value_bytes, 8 * value_bytes))


def read_layers(text: Config, engine: Config, value_bytes: int) -> list[Layer]:
    """Return the layers of the language model's config `text`, given model_kwargs `engine`."""
    types = _layer_types(text)
    plain, asked = kv_format_of({}, value_bytes), kv_format_of(engine, value_bytes)
    if text.get("kv_lora_rank"):
        _require_only(types, FULL, *INDEXED)
        if asked not in (plain, FP8):
            raise Unsized("Cannot size latent attention in this KV format. It can still be run.")
        return [_latent(text, int(asked.key_bits // 8))] * len(types)
    _require_only(types, FULL, *([LINEAR] if LINEAR in types else [SLIDING, *COUNTED_AS_FULL]))
    if 0 in text.get("attn_type_list", ()):
        raise Unsized("Cannot size lightning attention. It can still be run.")
    # Gemma's last layers read the KV of earlier ones.
    owners = len(types) - (text.get("num_kv_shared_layers") or 0)
    layers = []
    for index, kind in enumerate(types):
        if kind == LINEAR:
            layers.append(_linear(text, engine, value_bytes))
            continue
        from_an_end = min(index, len(types) - 1 - index)
        is_plain = from_an_end < asked.boundary_layers and LINEAR not in types
        own = {**text, **_overrides(text, index, kind)}
        layer = _heads(own, plain if is_plain else asked, gated=LINEAR in types)
        if kind == SLIDING and declares_a_window(text):
            layer = replace(layer, window=text["sliding_window"])
        layers.append(layer if index < owners else replace(layer, head_bytes=0))
    return layers


def _layer_types(text: Config) -> list[str]:
    count = text["num_hidden_layers"]
    if len(listed := text.get("layer_types") or ()) >= count:
        return list(listed[:count])
    if text.get("linear_num_key_heads"):
        other, period = LINEAR, text.get("full_attention_interval", 4)
    elif declares_a_window(text) and text.get("model_type") in FULL_LAYER_EVERY:
        other = SLIDING
        period = text.get("sliding_window_pattern") or FULL_LAYER_EVERY[text["model_type"]]
    else:
        return [FULL] * count
    return [FULL if period and (index + 1) % period == 0 else other for index in range(count)]


def _require_only(types: list[str], *known: str) -> None:
    if others := sorted(set(types) - set(known)):
        raise Unsized(
            f"Cannot size this mix of layers, which has {others[0]}. It can still be run."
        )


def _overrides(text: Config, index: int, kind: str) -> Config:
    """Return a layer's own config values. Gemma 4's full layers have fewer, larger heads."""
    if per_layer := text.get("per_layer_config"):
        return next((own for key, own in per_layer.items() if int(key) == index), {})
    if kind != FULL or not text.get("global_head_dim"):
        return {}
    fewer = text.get("attention_k_eq_v") and text.get("num_global_key_value_heads")
    return {"head_dim": text["global_head_dim"]} | ({"num_key_value_heads": fewer} if fewer else {})


def _heads(text: Config, kv_format: KVFormat, gated: bool) -> Layer:
    """Size ordinary attention. vLLM holds both K and V even where a checkpoint ties them."""
    hidden, heads = text["hidden_size"], text["num_attention_heads"]
    kv_heads = text.get("num_key_value_heads") or heads
    size = text.get("head_dim") or hidden // heads
    gate = heads if gated and text.get("attn_output_gate", True) else 0
    parameters = hidden * size * (2 * heads + 2 * kv_heads + gate)
    return Layer("heads", parameters, kv_heads, kv_format.head_bytes(size))


def _latent(text: Config, kv_bytes: int) -> Layer:
    """Size latent attention. All heads read one latent, so every GPU holds all of it."""
    hidden, heads, rank = text["hidden_size"], text["num_attention_heads"], text["kv_lora_rank"]
    rotary, plain, value = text["qk_rope_head_dim"], text["qk_nope_head_dim"], text["v_head_dim"]
    query_rank = text.get("q_lora_rank") or 0
    copied = hidden * (query_rank + rank + rotary)
    each_head = (query_rank or hidden) * (plain + rotary) + rank * (plain + value) + value * hidden
    kept = (rank + rotary) * kv_bytes
    if text.get("index_topk"):
        size, index_heads = text["index_head_dim"], text["index_n_heads"]
        copied += query_rank * index_heads * size + hidden * (size + index_heads)
        kept += (LATENT_SCALE_BYTES + rotary) * (kv_bytes == 1) + size * INDEX_BYTES_EACH
    return Layer("latent", copied + heads * each_head, 1, kept, copied_parameters=copied)


def _linear(text: Config, engine: Config, value_bytes: int) -> Layer:
    """Size a gated delta net, whose state is a matrix a head and its convolution's last inputs."""
    key_heads, value_heads = text["linear_num_key_heads"], text["linear_num_value_heads"]
    keys = key_heads * text["linear_key_head_dim"]
    values = value_heads * text["linear_value_head_dim"]
    input_bytes = _width(engine.get("mamba_cache_dtype")) or value_bytes
    matrix_bytes = (
        _width(engine.get("mamba_ssm_cache_dtype"))
        or _width(text.get("mamba_ssm_dtype"))
        or input_bytes
    )
    state = (2 * keys + values) * (text["linear_conv_kernel_dim"] - 1) * input_bytes
    state += values * text["linear_key_head_dim"] * matrix_bytes
    parameters = text["hidden_size"] * (2 * keys + 3 * values + 2 * value_heads)
    return Layer("linear", parameters, key_heads, state_bytes=state)


def _width(dtype: object) -> int | None:
    return {"float32": 4, "float16": 2, "bfloat16": 2}.get(str(dtype))
