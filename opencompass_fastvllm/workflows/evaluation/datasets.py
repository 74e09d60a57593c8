"""Build the dataset configs of a task."""

import copy
import re
from pathlib import Path
from string import ascii_uppercase as LETTERS
from typing import Any

from opencompass_fastvllm.checkpoints.fingerprint import content_digest
from opencompass_fastvllm.digests import digest_json
from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.storage.rows import asked_in
from opencompass_fastvllm.tasks.benchmarks import Benchmark
from opencompass_fastvllm.tasks.questions.arrow_tables import dataset_name, is_dataset
from opencompass_fastvllm.tasks.questions.columns import bare
from opencompass_fastvllm.tasks.questions.pictures import URL
from opencompass_fastvllm.workflows.config.benchmarks import benchmark_datasets
from opencompass_fastvllm.workflows.config.files import read_plain
from opencompass_fastvllm.workflows.evaluation.request import EvalRequest
from opencompass_fastvllm.workflows.evaluation.tasks import OwnFile, Task

USUAL_COLUMN = re.compile(
    "questions?|problem|prompt|input|问题|题目|answers?|correctanswer|gold|target|label|solution|答案"
    r"|choices|options|(answer)?[a-z]|(option|choice|选项)([a-z]|\d+)"
)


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
    return found


def _of_file(task: OwnFile, request: EvalRequest) -> dict[str, Any]:
    evaluator = {"type": "opencompass_fastvllm.FinalAnswerEvaluator"}
    counts = [len(question.choices) for question in task.found.questions]
    if all(counts):
        evaluator["choices"] = LETTERS[: max(counts)]
    names = (
        "question_column",
        "answer_column",
        "choice_columns",
        "context_column",
        "image_column",
        "group_by",
        "answer_optional",
    )
    return {
        "type": "opencompass_fastvllm.plugin.question_file.QuestionFile",
        "abbr": safe_name(dataset_name(task.path) if is_dataset(task.path) else task.path.stem),
        "path": str(task.path),
        **{name: value for name in names if (value := getattr(request, name))},
        **({"columns_found": found} if (found := _unusual_columns(task, request)) else {}),
        # `-r` sees a change in a file by itself, but a dataset has no one file to look at.
        **({"rows_digest": _digest(task)} if is_dataset(task.path) else {}),
        **({"images_digest": digest} if (digest := _images_digest(task)) else {}),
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


def _digest(task: OwnFile) -> str:
    return digest_json([question.fields for question in task.found.questions])


def _images_digest(task: OwnFile) -> str:
    """Digest the images on disk, which may change while the file that names them does not."""
    images = (
        image
        for question in task.found.questions
        for image in (*question.images, *asked_in({"origin_prompt": list(question.messages)})[1])
    )
    files = [Path(image) for image in dict.fromkeys(images) if not URL.match(image)]
    return digest_json([content_digest([file]) for file in files]) if files else ""


def _unusual_columns(task: OwnFile, request: EvalRequest) -> list[str]:
    """Return the used columns that the rest of the config does not imply.

    With them in the config, `-r` refuses samples that were generated without those columns.
    """
    given = [request.question_column or "", request.answer_column or "", *request.choice_columns]
    return [
        name
        for role, names in task.found.used.items()
        for name in names
        if role not in ("question", "answer", "choices")
        or not (USUAL_COLUMN.fullmatch(bare(name)) or bare(name) in map(bare, given))
    ]


def safe_name(text: str) -> str:
    """Make a text safe as an abbr, which OpenCompass puts into paths and shell commands."""
    return re.sub(r"[^\w.-]+", "_", text).strip("._") or "unnamed"
