"""OpenCompass's LiveCodeBench evaluator, with fixes for faults that fail every program.

Saved configs name this module.
"""

import sys
from contextlib import redirect_stderr
from types import ModuleType
from typing import Any

import psutil
from opencompass.datasets.livecodebench import LCBCodeGenerationEvaluator

from opencompass_fastvllm.plugin import hooks

PROGRAM_BYTES = 4 << 30


class LiveCodeBenchEvaluator(LCBCodeGenerationEvaluator):
    def score(self, predictions: list[str], references: list[str]) -> Any:
        # A program runs in a fork of this process, whose libraries alone exceed the usual limit.
        self.memory_limit_bytes = psutil.Process().memory_info().vms + PROGRAM_BYTES
        # OpenCompass also needs a real stderr, and pyext, which stops at Python 3.10.
        with redirect_stderr(sys.__stderr__), hooks.loading_programs(_as_module):
            return super().score(predictions, references)


def _as_module(name: str, doc: str, source: str) -> ModuleType:
    module = sys.modules[name] = ModuleType(name, doc)
    exec(source, vars(module))
    return module
