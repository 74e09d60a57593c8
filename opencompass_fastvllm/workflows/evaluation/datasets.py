"""Build the dataset configs of a task."""

import copy
import re
from string import ascii_uppercase as LETTERS
from typing import Any

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.settings.datasets import parts_named
from opencompass_fastvllm.tasks.benchmarks import Benchmark
from opencompass_fastvllm.workflows.config.benchmarks import benchmark_datasets
from opencompass_fastvllm.workflows.config.files import read_plain
from opencompass_fastvllm.workflows.evaluation.request import EvalRequest
from opencompass_fastvllm.workflows.evaluation.tasks import OwnFile, Task, runs_code

CODE_EVALUATOR = re.compile(r"LCB|HumanEval|MBPP|APPS|TACO|DS1000|Code|MultiplE", re.IGNORECASE)


def datasets_of(task: Task, request: EvalRequest) -> list[dict[str, Any]]:
    if isinstance(task, Benchmark):
        return benchmark_datasets(task.name)
    if isinstance(task, OwnFile):
        return [_of_file(task, request)]
    config = read_plain(str(task.path))
    lists = [value for key, value in config.items() if key.endswith("_datasets")]
    found = copy.deepcopy(config.get("datasets") or [item for items in lists for item in items])
    if not found:
        raise ConfigError(f"{task.path} defines no list of datasets. Name another config.")
    evaluators = (part for dataset in found for part in parts_named(dataset, "evaluator"))
    kinds = " ".join(str(part.get("type")).rpartition(".")[2] for part in evaluators)
    if CODE_EVALUATOR.search(kinds) and not request.allow_code:
        raise runs_code(task.path.stem)
    return found


def _of_file(task: OwnFile, request: EvalRequest) -> dict[str, Any]:
    evaluator = {"type": "opencompass_fastvllm.FinalAnswerEvaluator"}
    if most := max(len(question.choices) for question in task.questions):
        evaluator["choices"] = LETTERS[:most]
    names = ("question_column", "answer_column", "choice_columns")
    return {
        "type": "opencompass_fastvllm.plugin.question_file.QuestionFile",
        "abbr": safe_name(task.path.stem),
        "path": str(task.path),
        **{name: value for name in names if (value := getattr(request, name))},
        "reader_cfg": {"input_columns": ["messages"], "output_column": "answer"},
        "infer_cfg": {
            "prompt_template": {
                "type": "RawPromptTemplate",
                "messages": [{"expand_column": "messages"}],
            },
            "retriever": {"type": "ZeroRetriever"},
            "inferencer": {"type": "GenInferencer"},
        },
        "eval_cfg": {"evaluator": evaluator},
    }


def safe_name(text: str) -> str:
    """Make a text safe as an abbr, which OpenCompass puts into paths and shell commands."""
    return re.sub(r"[^\w.-]+", "_", text).strip("._") or "unnamed"
