"""The recipes' datasets: three built-in benchmarks, graded by the answer after the thinking."""

from mmengine.config import read_base

from opencompass_fastvllm import FinalAnswerEvaluator

with read_base():
    from .benchmarks import aime2024, gpqa, math500

maths = dict(evaluator=dict(type=FinalAnswerEvaluator, thinking=True))
choice = dict(evaluator=dict(type=FinalAnswerEvaluator, thinking=True, choices="ABCD"))

datasets = [
    dict(aime2024[0], n=8, eval_cfg=maths),
    dict(math500[0], eval_cfg=maths),
    dict(gpqa[0], eval_cfg=choice),
]
