"""The sizes of well-known models, as their config.json files give them."""

import json
from pathlib import Path


def dense(hidden, intermediate, layers, heads, kv_heads, vocabulary=152_064, **extra):
    return dict(
        model_type="qwen2",
        hidden_size=hidden,
        intermediate_size=intermediate,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        vocab_size=vocabulary,
        max_position_embeddings=131_072,
        torch_dtype="bfloat16",
        **extra,
    )


CONFIGS = {
    "1.5B": dense(1536, 8960, 28, 12, 2),
    "7B": dense(3584, 18944, 28, 28, 4),
    "8B": dense(4096, 12288, 36, 32, 8, 151_936, head_dim=128),
    "32B": dense(5120, 27648, 64, 40, 8),
    "32B-AWQ": dense(5120, 27648, 64, 40, 8, quantization_config=dict(quant_method="awq", bits=4)),
    "30B-A3B": dense(2048, 6144, 48, 32, 4, 151_936, head_dim=128)
    | dict(num_experts=128, num_experts_per_tok=8, moe_intermediate_size=768),
    "VL-4B": dict(
        model_type="qwen3_vl",
        tie_word_embeddings=True,
        text_config=dense(2560, 9728, 36, 32, 8, 151_936, head_dim=128),
        vision_config=dict(
            depth=24, hidden_size=1024, intermediate_size=4096, spatial_merge_size=2
        ),
    ),
    "VL-32B": dict(
        model_type="qwen3_vl",
        text_config=dense(5120, 25600, 64, 64, 8, 151_936, head_dim=128),
        vision_config=dict(
            depth=27, hidden_size=1152, intermediate_size=4304, spatial_merge_size=2
        ),
    ),
    "odd experts": dense(2560, 12288, 28, 20, 4, moe_num_experts=64),
    "ungated": dense(6144, 24576, 40, 48, 4, 49_152) | dict(model_type="starcoder2"),
    "latent": dense(7168, 18432, 61, 128, 128, kv_lora_rank=512),
}


def folder(name):
    path = Path(name).absolute()
    path.mkdir(exist_ok=True)
    (path / "config.json").write_text(json.dumps(CONFIGS[name]))
    return str(path)
