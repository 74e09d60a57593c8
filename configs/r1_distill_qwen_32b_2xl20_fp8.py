"""R1-Distill-Qwen-32B on two L20s with FP8 weights, which is faster and can change a score."""

from mmengine.config import read_base

with read_base():
    from .r1_distill_qwen_32b_2xl20 import datasets, eval, infer, models

models[0]["abbr"] += "-fp8"
models[0]["model_kwargs"]["quantization"] = "fp8"
