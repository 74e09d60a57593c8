"""Qwen3-VL-8B on eight H20s, on MMBench. It needs VLMEvalKit; see docs/images.md."""

from mmengine.config import read_base
from opencompass.runners import LocalRunner

from opencompass_fastvllm import DataParallelPartitioner, FastInferTask, VLLMFastChat

with read_base():
    from opencompass.configs.datasets.MMBench.MMBench_DEV_EN_vlmevalkit_gen import (
        mmbench_datasets as datasets,
    )

models = [
    dict(
        type=VLLMFastChat,
        abbr="qwen3-vl-8b",
        path="Qwen/Qwen3-VL-8B-Instruct",
        model_kwargs=dict(max_model_len=16384, limit_mm_per_prompt=dict(image=4, video=0)),
        max_out_len=2048,
        run_cfg=dict(num_gpus=1),  # it fits one GPU, so eight replicas beat tensor parallel 8
    )
]

infer = dict(
    partitioner=dict(type=DataParallelPartitioner, num_worker="auto"),
    runner=dict(type=LocalRunner, task=dict(type=FastInferTask)),
)
