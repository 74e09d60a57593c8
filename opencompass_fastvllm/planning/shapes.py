"""A model's sizes, worked out from its config.json alone."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from opencompass_fastvllm.checkpoints import hubs
from opencompass_fastvllm.planning.cache import Cache, lay_out
from opencompass_fastvllm.planning.layers import Layer, declares_a_window, kv_format_of, read_layers
from opencompass_fastvllm.planning.layers import Unsized as Unsized

REQUIRED = ("hidden_size", "num_hidden_layers", "num_attention_heads", "vocab_size")
UNSIZED = {
    "compress_ratios": "compressed attention",
    "layer_group_size": "mixed kinds of layer",
    "linear_attn_config": "linear attention other than a gated delta net",
    "mamba_d_state": "state-space layers",
    "state_size": "state-space layers",
    "hybrid_override_pattern": "mixed kinds of layer",
    "is_encoder_decoder": "an encoder and a decoder",
}
UNGATED = {
    "bloom", "codegen", "falcon", "gpt2", "gpt_bigcode", "gpt_neox", "gptj", "mpt", "nemotron",
    "opt", "persimmon", "phi", "starcoder2",
}  # fmt: skip
SPARSE_LAYER_EVERY = ("decoder_sparse_step", "interleave_moe_layer_step")
# vLLM offers these families' embeddings to our weight format. It keeps some, such as InternLM2's.
MOVABLE_EMBEDDINGS = ("llama", "qwen2", "qwen3")
KV_QUANTISATION = ("kv_cache_scheme", "kv_cache_quant_algo")
GROUP_SCALE_BYTES = 2.5 / 128  # a scale and a zero point for each 128 weights
MXFP4_BYTES = (4 + 8 / 32) / 8  # a byte of scale for each 32 weights
# Values that these families' config.json leaves to the defaults in transformers.
FAMILY_DEFAULTS: dict[str, dict[str, Any]] = {
    "gemma2": {"tie_word_embeddings": True},
    "gemma3_text": {
        "head_dim": 256, "max_position_embeddings": 131_072, "num_attention_heads": 8,
        "num_key_value_heads": 4, "tie_word_embeddings": True, "vocab_size": 262_208,
    },
    "gemma4_text": {"tie_word_embeddings": True},
}  # fmt: skip


@dataclass(frozen=True)
class Shape:
    hidden: int
    attention: tuple[Layer, ...]
    heads: int
    head_size: int
    vocabulary: int
    context_length: int
    active_width: int  # of the feed-forward block, for one token
    dense_parameters: float  # in the layers, used by every token
    expert_parameters: float
    expert_width: int
    expert_share: float  # of those, used by one token
    embedding_parameters: float
    vision_parameters: float
    patches_per_token: int
    value_bytes: float  # of activations and unquantised weights
    weight_bytes_each: float
    expert_bytes_each: float
    kv_bytes_each: float
    fp8: bool
    sliding: bool  # the config declares a sliding window, even if its layers are unknown
    frees_windows: bool  # vLLM drops the tokens that have left a layer's window
    bfloat16: bool
    may_move_embedding: bool  # to host memory, with lm_head packed
    quantises_kv: bool  # the checkpoint asks for a quantised KV cache
    has_mtp_head: bool  # it has a head for multi-token prediction (MTP)
    _caches: dict[int, Cache] = field(default_factory=dict, init=False, compare=False)

    @property
    def layers(self) -> int:
        return len(self.attention)

    @property
    def latent_or_linear(self) -> bool:
        return any(layer.kind != "heads" for layer in self.attention)

    @property
    def kv_is_overcounted(self) -> bool:
        return self.sliding and not any(layer.window for layer in self.attention)

    @property
    def quantised(self) -> bool:
        return self.expert_bytes_each < self.value_bytes

    @property
    def weight_bytes(self) -> float:
        layers = self.dense_parameters * self.weight_bytes_each
        layers += self.expert_parameters * self.expert_bytes_each
        return layers + (self.embedding_parameters + self.vision_parameters) * self.value_bytes

    @property
    def active_parameters(self) -> float:
        return self.dense_parameters + self.expert_parameters * self.expert_share

    def bytes_read(self, sequences: float) -> float:
        """Return the weight bytes that one step reads. More sequences activate more experts."""
        experts = self.expert_parameters * (1 - math.pow(1 - self.expert_share, max(1, sequences)))
        head = self.vocabulary * self.hidden * self.value_bytes
        return (
            self.dense_parameters * self.weight_bytes_each + experts * self.expert_bytes_each + head
        )

    def extra_bytes(self, num_gpus: int, hopper: bool) -> float:
        """Return what one GPU holds beyond its shard of the weights: copies and MXFP4 padding."""
        copied = sum(layer.copied_parameters for layer in self.attention) * self.weight_bytes_each
        padding = 0.0
        if self.expert_bytes_each == MXFP4_BYTES:
            # The tiles of Triton's kernel on Hopper, and of Marlin's elsewhere.
            tiles = (1, 64) if hopper else (256, 128)
            sides = zip((self.hidden, self.expert_width / num_gpus), tiles, strict=True)
            padding = math.prod(math.ceil(side / tile) * tile / side for side, tile in sides) - 1
        return (copied * (num_gpus - 1) + padding * self.expert_parameters * MXFP4_BYTES) / num_gpus

    def cache(self, num_gpus: int = 1) -> Cache:
        if num_gpus not in self._caches:
            self._caches[num_gpus] = lay_out(self.attention, num_gpus, self.frees_windows)
        return self._caches[num_gpus]

    def kv_bytes(self) -> float:
        """Return one token's KV bytes while it is still inside every sliding window."""
        return self.cache().token_bytes

    def splits_over(self, num_gpus: int) -> bool:
        return self.heads % num_gpus == 0 and all(
            layer.splits_over(num_gpus) for layer in self.attention
        )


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


def language_model(config: Mapping[str, Any]) -> dict[str, Any]:
    text = {**config, **(config.get("text_config") or config.get("llm_config") or {})}
    return FAMILY_DEFAULTS.get(str(text.get("model_type")), {}) | text


def shape_of(config: Mapping[str, Any], engine: Mapping[str, Any]) -> Shape:
    """Size the model, with the dtypes and quantisation that model_kwargs `engine` asks for."""
    text = language_model(config)
    kind = config.get("model_type", "this architecture")
    reasons = [f"it has {what}" for key, what in UNSIZED.items() if text.get(key)]
    reasons += [f"its config has no {key}" for key in REQUIRED if not _is_count(text.get(key))]
    try:
        if not reasons:
            return _measure(config, text, engine)
    except Unsized:
        raise
    except KeyError as error:
        reasons = [f"its config has no usable {error}"]
    except (AttributeError, TypeError, ValueError, ZeroDivisionError):
        reasons = ["its config gives a size in a form that we do not know"]
    raise Unsized(f"Cannot size {kind}: {reasons[0]}. It can still be run, on vLLM's defaults.")


def _is_count(value: object) -> bool:
    return isinstance(value, int) and value > 0


def _measure(
    config: Mapping[str, Any], text: Mapping[str, Any], engine: Mapping[str, Any]
) -> Shape:
    hidden, layers, heads, vocabulary = (text[key] for key in REQUIRED)
    value_bytes = 4 if str(engine.get("dtype")).endswith(("float32", "float")) else 2
    attention = read_layers(text, engine, value_bytes)
    if not any(layer.head_bytes for layer in attention):
        raise Unsized("Cannot size a model with no attention layer. It can still be run.")

    experts = _first(text, "num_experts", "num_local_experts", "n_routed_experts")
    counts = (key for key in text if "num_experts" in key and _first(text, key) > 1)
    if not experts and (unknown := next(counts, None)):
        raise Unsized(f"Cannot size experts given by {unknown}. It can still be run.")
    matrices = 2 if text.get("model_type") in UNGATED else 3
    sparse_layers = expert_width = shared_width = chosen = 0
    if experts > 1:
        sparse_layers = layers // (_first(text, *SPARSE_LAYER_EVERY) or 1)
        sparse_layers -= text.get("first_k_dense_replace", 0) + len(
            text.get("mlp_only_layers") or ()
        )
        expert_width = _first(text, "moe_intermediate_size") or text["intermediate_size"]
        shared_width = _first(text, "shared_expert_intermediate_size")
        shared_width += expert_width * _first(text, "n_shared_experts")
        # Gemma 4's experts are beside its dense block, and Llama 4's beside a shared one.
        if text.get("enable_moe_block") or text.get("model_type") == "llama4_text":
            shared_width += text["intermediate_size"]
        chosen = _first(text, "top_k_experts") or text["num_experts_per_tok"]
    dense_width = 0
    if sparse_layers < layers:
        dense_width = _first(text, "intermediate_size_mlp") or text["intermediate_size"]
    always_used = (layers - sparse_layers) * dense_width + sparse_layers * shared_width
    if text.get("use_double_wide_mlp"):
        always_used += _first(text, "num_kv_shared_layers") * dense_width
    embeddings = vocabulary * hidden * (1 if text.get("tie_word_embeddings") else 2)
    per_layer_inputs = layers * _first(text, "hidden_size_per_layer_input")
    embeddings += per_layer_inputs * (_first(text, "vocab_size_per_layer_input") + 3 * hidden)

    vision = config.get("vision_config") or {}
    width = _first(vision, "embed_dim", "hidden_size")
    vision_layer = 4 * width**2 + 2 * width * (_first(vision, "intermediate_size") or 4 * width)
    if (dtype := engine.get("dtype")) in (None, "auto"):
        dtype = text.get("dtype") or text.get("torch_dtype")
    weight_bytes, fp8 = _weight_format(text, engine, value_bytes)
    only_experts = weight_bytes == MXFP4_BYTES
    if only_experts and not sparse_layers:
        raise Unsized("Cannot size mxfp4 in a model with no experts. It can still be run.")
    stored = text.get("quantization_config") or {}
    keeps_all = ("disable_hybrid_kv_cache_manager", "disable_sliding_window")
    return Shape(
        hidden=hidden,
        attention=tuple(attention),
        heads=heads,
        head_size=text.get("head_dim") or hidden // heads,
        vocabulary=vocabulary,
        context_length=_first(text, "max_position_embeddings", "seq_length") or 2048,
        active_width=max(dense_width, chosen * expert_width + shared_width),
        dense_parameters=sum(layer.parameters for layer in attention)
        + matrices * hidden * always_used,
        expert_parameters=3 * hidden * sparse_layers * experts * expert_width,
        expert_width=expert_width,
        expert_share=chosen / max(1, experts),
        embedding_parameters=embeddings,
        vision_parameters=_first(vision, "depth", "num_hidden_layers") * vision_layer,
        patches_per_token=(_first(vision, "spatial_merge_size", "pooling_kernel_size") or 1) ** 2,
        value_bytes=value_bytes,
        weight_bytes_each=value_bytes if only_experts else weight_bytes,
        expert_bytes_each=weight_bytes,
        kv_bytes_each=kv_format_of(engine, value_bytes).key_bits / 8,
        fp8=fp8,
        sliding=declares_a_window(text),
        frees_windows=not any(engine.get(name) for name in keeps_all),
        bfloat16=str(dtype).endswith("bfloat16"),
        may_move_embedding=text.get("model_type") in MOVABLE_EMBEDDINGS
        and not text.get("tie_word_embeddings"),
        quantises_kv=any(stored.get(key) for key in KV_QUANTISATION),
        has_mtp_head=bool(_first(text, "num_nextn_predict_layers", "mtp_num_hidden_layers")),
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
    if method.endswith("mxfp4"):
        return MXFP4_BYTES, False
    if "fp8" in method:
        return 1, True
    if method == "compressed-tensors":
        weights = next(iter(stored["config_groups"].values()))["weights"]
        scales = GROUP_SCALE_BYTES if weights["num_bits"] < 8 else 0
        return weights["num_bits"] / 8 + scales, weights.get("type") == "float"
    if method.startswith(("awq", "gptq")):
        return stored.get("bits", 4) / 8 + GROUP_SCALE_BYTES, False
    raise Unsized(f"Cannot size {method} quantisation. It can still be run, on vLLM's defaults.")
