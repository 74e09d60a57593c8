"""The sizes of the models that the benchmarks run."""

VOCABULARY = 152_064
SHAPES = {  # Qwen2: hidden, intermediate, layers, heads, KV heads
    "tiny": (128, 256, 2, 2, 2),
    "1.5B": (1536, 8960, 28, 12, 2),
    "7B": (3584, 18944, 28, 28, 4),
    "32B": (5120, 27648, 64, 40, 8),
    "32B-12-layers": (5120, 27648, 12, 40, 8),
}
