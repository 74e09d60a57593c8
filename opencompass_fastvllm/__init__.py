"""Fast, resumable evaluation of reasoning models on vLLM, as an OpenCompass plugin.

The names in `__all__` are the public interface. They load on first use, because
OpenCompass takes many seconds to import.
"""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from opencompass_fastvllm.credentials import secret as secret  # saved configs call it
from opencompass_fastvllm.errors import wording

if TYPE_CHECKING:
    from opencompass_fastvllm.plugin.eval_task import AnswerEvalTask
    from opencompass_fastvllm.plugin.evaluator import FinalAnswerEvaluator
    from opencompass_fastvllm.plugin.model import VLLMFastChat
    from opencompass_fastvllm.plugin.partitioner import DataParallelPartitioner
    from opencompass_fastvllm.plugin.task import FastInferTask
    from opencompass_fastvllm.workflows.evaluation.api import evaluate

__all__ = [
    "AnswerEvalTask",
    "DataParallelPartitioner",
    "FastInferTask",
    "FinalAnswerEvaluator",
    "VLLMFastChat",
    "evaluate",
]

_MODULES = {
    "AnswerEvalTask": "plugin.eval_task",
    "DataParallelPartitioner": "plugin.partitioner",
    "FastInferTask": "plugin.task",
    "FinalAnswerEvaluator": "plugin.evaluator",
    "VLLMFastChat": "plugin.model",
    "evaluate": "workflows.evaluation.api",
}

if wording.VARIABLE in os.environ:  # this is a task that `fastvllm eval` or `evaluate()` started
    wording.reword_logs()


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if find_spec("opencompass") is None:
        raise ImportError(f"{name} needs OpenCompass. docs/install.md shows how to install it.")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
