"""R1-Distill-Qwen-7B on every GPU of a Ray cluster. See docs/data-parallel.md."""

from mmengine.config import read_base
from opencompass.runners import LocalRunner
from opencompass.utils.text_postprocessors import extract_non_reasoning_content

from opencompass_fastvllm import DataParallelPartitioner, FastInferTask, VLLMFastChat

with read_base():
    from opencompass.configs.datasets.math.math_500_gen import math_datasets as datasets

models = [
    dict(
        type=VLLMFastChat,
        abbr="r1-distill-qwen-7b",
        path="deepseek-ai/DeepSeek-R1-Distill-Qwen-7B",
        model_kwargs=dict(max_model_len=36864),
        generation_kwargs=dict(temperature=0.6, top_p=0.95),
        max_out_len=32768,
        pred_postprocessor=dict(type=extract_non_reasoning_content),
        run_cfg=dict(num_gpus=1),  # for each replica, on the cluster
    )
]

infer = dict(
    partitioner=dict(type=DataParallelPartitioner, num_worker="auto", ray_address="auto"),
    runner=dict(type=LocalRunner, task=dict(type=FastInferTask)),
)
