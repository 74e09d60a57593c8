"""Qwen3-VL-4B on one H20, on your own images: IMAGES=my.jsonl opencompass THIS_FILE.

docs/images.md shows what a line of that file looks like.
"""

import os

from opencompass.datasets import CustomDataset
from opencompass.openicl.icl_evaluator import AccwithDetailsEvaluator
from opencompass.openicl.icl_inferencer import GenInferencer
from opencompass.openicl.icl_raw_prompt_template import RawPromptTemplate
from opencompass.openicl.icl_retriever import ZeroRetriever

from opencompass_fastvllm import VLLMFastChat

models = [
    dict(
        type=VLLMFastChat,
        abbr="qwen3-vl-4b",
        path="Qwen/Qwen3-VL-4B-Instruct",
        # Short answers make this a prefill job: a short context, and large batches.
        model_kwargs=dict(
            max_model_len=2048,
            max_num_batched_tokens=16384,
            max_num_seqs=256,
            limit_mm_per_prompt=dict(image=1, video=0),
            mm_processor_kwargs=dict(max_pixels=760 * 32 * 32),  # a token is 32 × 32 pixels
        ),
        max_out_len=64,
        run_cfg=dict(num_gpus=1),
    )
]

datasets = [
    dict(
        type=CustomDataset,
        abbr="my-images",
        path=os.path.abspath(os.environ.get("IMAGES", "images.jsonl")),  # noqa: PTH100
        reader_cfg=dict(input_columns=["messages"], output_column="answer"),
        infer_cfg=dict(
            prompt_template=dict(type=RawPromptTemplate, messages=[dict(expand_column="messages")]),
            retriever=dict(type=ZeroRetriever),
            inferencer=dict(type=GenInferencer),
        ),
        eval_cfg=dict(evaluator=dict(type=AccwithDetailsEvaluator)),  # exact match
    )
]

del os  # OpenCompass saves every name in a config, and cannot save a module
