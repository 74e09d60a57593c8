"""R1-Distill-Qwen-7B in a server that is already running. See docs/data-parallel.md.

vllm serve deepseek-ai/DeepSeek-R1-Distill-Qwen-7B --host 127.0.0.1 --data-parallel-size 8
"""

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
        path="deepseek-ai/DeepSeek-R1-Distill-Qwen-7B",  # only its tokenizer and config are read
        servers=["http://127.0.0.1:8000"],
        generation_kwargs=dict(temperature=0.6, top_p=0.95),
        max_out_len=32768,
        pred_postprocessor=dict(type=extract_non_reasoning_content),
    )
]

infer = dict(
    partitioner=dict(type=DataParallelPartitioner, num_worker="auto"),
    runner=dict(type=LocalRunner, task=dict(type=FastInferTask)),
)
