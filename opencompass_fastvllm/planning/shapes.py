"""A model's sizes, worked out from its config.json alone."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from opencompass_fastvllm.checkpoints import hubs
from opencompass_fastvllm.errors import ConfigError

REQUIRED = ("hidden_size", "num_hidden_layers", "num_attention_heads", "vocab_size")
UNSIZED = {
    "kv_lora_rank": "latent attention",
    "linear_num_key_heads": "linear attention",
    "mamba_d_state": "state-space layers",
    "state_size": "state-space layers",
    "hybrid_override_pattern": "mixed kinds of layer",
    "is_encoder_decoder": "an encoder and a decoder",
}
UNGATED = {
    "bloom", "codegen", "falcon", "gpt2", "gpt_bigcode", "gpt_neox", "gptj", "mpt", "nemotron",
    "opt", "persimmon", "phi", "starcoder2",
}  # fmt: skip
GROUP_SCALE_BYTES = 2.5 / 128  # a scale and a zero point for each 128 weights


class Unsized(ConfigError):
    """We would only be guessing."""


@dataclass(frozen=True)
class Shape:
    hidden: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    window: int
    active_width: int  # of the feed-forward block, for one token
    dense_parameters: float  # in the layers, used by every token
    expert_parameters: float
    expert_share: float  # of those, used by one token
    embedding_parameters: float
    vision_parameters: float
    patches_per_token: int
    value_bytes: float  # of activations and unquantised weights
    weight_bytes_each: float
    kv_bytes_each: float
    fp8: bool
    sliding: bool
    bfloat16: bool
    predicts_ahead: bool  # it has a head for multi-token prediction

    @property
    def quantised(self) -> bool:
        return self.weight_bytes_each < self.value_bytes

    @property
    def weight_bytes(self) -> float:
        layers = (self.dense_parameters + self.expert_parameters) * self.weight_bytes_each
        return layers + (self.embedding_parameters + self.vision_parameters) * self.value_bytes

    @property
    def active_parameters(self) -> float:
        return self.dense_parameters + self.expert_parameters * self.expert_share

    def bytes_read(self, sequences: float) -> float:
        """In one step. The more sequences, the more experts are called on."""
        experts = self.expert_parameters * (1 - math.pow(1 - self.expert_share, max(1, sequences)))
        head = self.vocabulary * self.hidden * self.value_bytes
        return (self.dense_parameters + experts) * self.weight_bytes_each + head

    def kv_bytes(self, tensor_parallel: int = 1) -> float:
        """For one token on one card. Past one card for each KV head, the heads are copied."""
        heads = max(1, self.kv_heads // tensor_parallel)
        return 2 * self.layers * heads * self.head_size * self.kv_bytes_each

    def splits_over(self, cards: int) -> bool:
        kv_splits = self.kv_heads % cards == 0 or cards % self.kv_heads == 0
        return self.heads % cards == 0 and kv_splits


def read_config(name: str, revision: str | None = None) -> dict[str, Any]:
    path = hubs.locate(name, revision)
    file = path / "config.json" if path.is_dir() else path
    try:
        config = json.loads(file.read_bytes())
    except ValueError as error:
        raise Unsized(f"{file} is not a model's config.json ({error}). Fetch it again.") from None
    if not isinstance(config, dict):
        raise Unsized(f"{file} is not a model's config.json. Name the model's folder.")
    return config


def shape_of(config: Mapping[str, Any], engine: Mapping[str, Any]) -> Shape:
    """`engine` is model_kwargs, for the dtypes and quantisation that it asks for."""
    text = {**config, **(config.get("text_config") or config.get("llm_config") or {})}
    kind = config.get("model_type", "this architecture")
    reasons = [f"it has {what}" for key, what in UNSIZED.items() if text.get(key)]
    reasons += [f"its config has no {key}" for key in REQUIRED if not _is_count(text.get(key))]
    try:
        if not reasons:
            return _measure(config, text, engine)
    except (KeyError, TypeError, ZeroDivisionError) as error:
        reasons = [f"its config has no usable {error}"]
    raise Unsized(f"Cannot size {kind}: {reasons[0]}. It can still be run, on vLLM's defaults.")


def _is_count(value: object) -> bool:
    return isinstance(value, int) and value > 0


def _measure(
    config: Mapping[str, Any], text: Mapping[str, Any], engine: Mapping[str, Any]
) -> Shape:
    hidden, layers, heads, vocabulary = (text[key] for key in REQUIRED)
    kv_heads = text.get("num_key_value_heads") or heads
    head_size = text.get("head_dim") or hidden // heads
    attention = 2 * hidden * head_size * (heads + kv_heads)

    experts = _first(text, "num_experts", "num_local_experts", "n_routed_experts")
    counts = (key for key in text if "num_experts" in key and _first(text, key) > 1)
    if not experts and (unknown := next(counts, None)):
        raise Unsized(f"Cannot size experts given by {unknown}. It can still be run.")
    matrices = 2 if text.get("model_type") in UNGATED else 3
    sparse_layers = expert_width = shared_width = chosen = 0
    if experts > 1:
        sparse_layers = layers // text.get("decoder_sparse_step", 1)
        sparse_layers -= text.get("first_k_dense_replace", 0) + len(
            text.get("mlp_only_layers") or ()
        )
        expert_width = _first(text, "moe_intermediate_size") or text["intermediate_size"]
        shared_width = _first(text, "shared_expert_intermediate_size")
        shared_width += expert_width * _first(text, "n_shared_experts")
        chosen = text["num_experts_per_tok"]
    dense_width = text["intermediate_size"] if sparse_layers < layers else 0
    always_used = (layers - sparse_layers) * dense_width + sparse_layers * shared_width

    vision = config.get("vision_config") or {}
    width = _first(vision, "embed_dim", "hidden_size")
    vision_layer = 4 * width**2 + 2 * width * (_first(vision, "intermediate_size") or 4 * width)
    value_bytes = 4 if str(engine.get("dtype")).endswith(("float32", "float")) else 2
    if (dtype := engine.get("dtype")) in (None, "auto"):
        dtype = text.get("dtype") or text.get("torch_dtype")
    weight_bytes, fp8 = _weight_format(text, engine, value_bytes)
    return Shape(
        hidden=hidden,
        layers=layers,
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        vocabulary=vocabulary,
        window=_first(text, "max_position_embeddings", "seq_length") or 2048,
        active_width=max(dense_width, chosen * expert_width + shared_width),
        dense_parameters=layers * attention + matrices * hidden * always_used,
        expert_parameters=3 * hidden * sparse_layers * experts * expert_width,
        expert_share=chosen / max(1, experts),
        embedding_parameters=vocabulary * hidden * (1 if text.get("tie_word_embeddings") else 2),
        vision_parameters=_first(vision, "depth", "num_hidden_layers") * vision_layer,
        patches_per_token=(_first(vision, "spatial_merge_size") or 1) ** 2,
        value_bytes=value_bytes,
        weight_bytes_each=weight_bytes,
        kv_bytes_each=1 if "fp8" in str(engine.get("kv_cache_dtype")) else value_bytes,
        fp8=fp8,
        sliding=bool(text.get("sliding_window")) and text.get("use_sliding_window", True),
        bfloat16=str(dtype).endswith("bfloat16"),
        predicts_ahead=bool(_first(text, "num_nextn_predict_layers", "mtp_num_hidden_layers")),
    )


def _first(config: Mapping[str, Any], *keys: str) -> int:
    return next((config[key] for key in keys if _is_count(config.get(key))), 0)


def _weight_format(
    text: Mapping[str, Any], engine: Mapping[str, Any], unquantised: float
) -> tuple[float, bool]:
    stored = text.get("quantization_config") or {}
    method = str(stored.get("quant_method") or engine.get("quantization") or "")
    if not method:
        return unquantised, False
    if "fp8" in method:
        return 1, True
    if method == "compressed-tensors":
        weights = next(iter(stored["config_groups"].values()))["weights"]
        scales = GROUP_SCALE_BYTES if weights["num_bits"] < 8 else 0
        return weights["num_bits"] / 8 + scales, weights.get("type") == "float"
    if method.startswith(("awq", "gptq")):
        return stored.get("bits", 4) / 8 + GROUP_SCALE_BYTES, False
    raise Unsized(f"Cannot size {method} quantisation. It can still be run, on vLLM's defaults.")
