"""Resolve each task's name. Nothing slow is imported, so a typo is reported at once."""

import functools
import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from opencompass_fastvllm.errors import ALIKE, ConfigError
from opencompass_fastvllm.tasks import benchmarks
from opencompass_fastvllm.tasks.benchmarks import BENCHMARKS, Benchmark
from opencompass_fastvllm.tasks.questions import (
    SUFFIXES,
    Columns,
    QuestionSet,
    is_dataset,
    read_questions,
    resolved,
)
from opencompass_fastvllm.workflows.config.files import opencompass_folder
from opencompass_fastvllm.workflows.evaluation.request import EvalRequest


class OwnFile(NamedTuple):
    path: Path
    found: QuestionSet


class ConfigFile(NamedTuple):
    path: Path


Task = Benchmark | OwnFile | ConfigFile


def find_tasks(request: EvalRequest) -> list[Task]:
    columns = Columns(request.question_column, request.answer_column, request.choice_columns)
    columns = columns._replace(context=request.context_column, images=request.image_column)
    columns = columns._replace(answer_optional=request.answer_optional)
    tasks: list[Task] = []
    for name in request.tasks:
        if (task := _find(name, columns)) not in tasks:
            tasks.append(task)
    if (columns.names or request.group_by) and not any(isinstance(task, OwnFile) for task in tasks):
        raise ConfigError("Column names apply only to a question file, and no task is one.")
    has_grader = request.judge or request.judge_server or request.scorer
    for task in tasks:
        if isinstance(task, OwnFile):
            task.found.require_groups(request.group_by)
        if isinstance(task, Benchmark) and task.runs_code and not request.allow_code:
            raise runs_code(task.name)
        if isinstance(task, Benchmark) and task.needs_judge and not has_grader:
            raise ConfigError(
                f"{task.name} needs a judge, since rules alone would reject many right answers. "
                "Add --judge MODEL, or --judge-server URL."
            )
    return tasks


def runs_code(name: str) -> ConfigError:
    return ConfigError(
        f"Scoring {name} runs the code that the model writes. To allow that, pass --allow-code. "
        "docs/safety.md says how the code is confined."
    )


def is_task(word: str) -> bool:
    is_file = Path(word).suffix.lower() in SUFFIXES and Path(word).is_file()
    return bool(
        is_file
        or is_dataset(Path(word))
        or benchmarks.named(word)
        or word in _opencompass_configs()
    )


def split_models(names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the models, which come first, and the tasks. Each gets one name at least."""
    count = 1 + len(list(takewhile(_is_model, names[1:-1])))
    return list(names[:count]), list(names[count:])


def _is_model(word: str) -> bool:
    path = Path(word).expanduser()
    if is_task(word) or path.suffix.lower() in (*SUFFIXES, ".py"):
        return False
    return path.suffix == ".gguf" or path.is_dir() or ("/" in word and not path.is_file())


def _find(name: str, columns: Columns) -> Task:
    path = Path(name).expanduser()
    if benchmark := benchmarks.named(name):
        return benchmark
    if path.suffix == ".py" and path.is_file():
        return ConfigFile(path)
    if path.is_file() or path.suffix.lower() in SUFFIXES or is_dataset(path):
        return OwnFile(resolved(path), read_questions(path, columns))
    configs = _opencompass_configs()
    if file := configs.get(name.removesuffix(".py")):
        return ConfigFile(file)
    if path.is_dir() or re.fullmatch(r"[\w.-]+/[\w.-]+", name):
        raise ConfigError(
            f"{name!r} is not a file. For a Hugging Face dataset, write hf:{name}. If it is a "
            "model, put it before the first task, as in `fastvllm eval A B gsm8k`."
        )
    near = _names_like(name, [entry.name for entry in BENCHMARKS]) or _names_like(name, configs)
    hint = f" Did you mean {' or '.join(sorted(near))}?" if near else ""
    raise ConfigError(
        f"{name!r} is not a built-in benchmark, a file or an OpenCompass dataset config.{hint} "
        "`fastvllm tasks` lists the benchmarks."
    )


def _names_like(typed: str, names: Iterable[str]) -> list[str]:
    """Return the names that `typed` abbreviates or misspells.

    Many benchmarks are a letter or two apart, as ceval and ifeval are. So a name must begin as the
    typed one does, and a name that OpenCompass has configs for is no misspelling.
    """
    typed, by_lower = typed.lower(), {name.lower(): name for name in sorted(names, key=len)}
    near = [name for name in by_lower if name.startswith(f"{typed}_gen")]
    near += [name for name in by_lower if re.match(rf"{re.escape(typed)}[_\d]", name)]
    is_known = any(name.lower().startswith(f"{typed}_") for name in _opencompass_configs())
    if not (near or is_known):
        candidates = [name for name in by_lower if name[:2] == typed[:2] or name[1:] == typed]
        near = get_close_matches(typed, candidates, cutoff=ALIKE)
    return [by_lower[name] for name in dict.fromkeys(near)][:3]


@functools.cache
def _opencompass_configs() -> dict[str, Path]:
    if not (home := opencompass_folder()):  # `fastvllm check` runs without it
        return {}
    folders = (home / "configs" / name for name in ("dataset_collections", "datasets"))
    return {file.stem: file for folder in folders for file in sorted(folder.rglob("*.py"))}
