"""R1-Distill-Qwen-1.5B, in the planner's layout for this machine. See docs/recipes.md."""

from mmengine.config import read_base

from opencompass_fastvllm import VLLMFastChat

with read_base():
    from .pooled import eval, infer
    from .reasoning_datasets import datasets

models = [
    dict(
        type=VLLMFastChat,
        abbr="r1-distill-qwen-1.5b",
        path="deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B",
        # The context length holds the output limit and a prompt of 4,096 tokens.
        model_kwargs=dict(tensor_parallel_size="auto", max_model_len=36864),
        generation_kwargs=dict(temperature=0.6, top_p=0.95),
        max_out_len=32768,
        run_cfg=dict(num_gpus=1),
    )
]
