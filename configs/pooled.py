"""How the recipes run: preflight, every dataset in one pool on every GPU, and answers scored."""

from opencompass.partitioners import NaivePartitioner
from opencompass.runners import LocalRunner

from opencompass_fastvllm import AnswerEvalTask, DataParallelPartitioner, FastInferTask

infer = dict(
    partitioner=dict(type=DataParallelPartitioner, num_worker="auto", preflight=True),
    runner=dict(type=LocalRunner, task=dict(type=FastInferTask)),
)
eval = dict(
    partitioner=dict(type=NaivePartitioner),
    runner=dict(type=LocalRunner, task=dict(type=AnswerEvalTask)),
)
