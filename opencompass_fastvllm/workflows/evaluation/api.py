"""`evaluate()`, which runs in a child process because OpenCompass and vLLM change global state."""

import inspect
import os
import pickle
import sys
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from opencompass_fastvllm import credentials
from opencompass_fastvllm.errors import EngineError, FastVLLMError
from opencompass_fastvllm.errors.wording import KEYWORDS, rewording, rewording_errors
from opencompass_fastvllm.progress.command_log import holding_output
from opencompass_fastvllm.replicas.imports import search_working_folder_last, without_collecting
from opencompass_fastvllm.replicas.launch import worker_environment
from opencompass_fastvllm.replicas.process import GuardedProcess
from opencompass_fastvllm.reporting.score_table import ungraded_note
from opencompass_fastvllm.results.gates import require_at_least
from opencompass_fastvllm.sandbox import OFF_VARIABLE
from opencompass_fastvllm.settings.values import require
from opencompass_fastvllm.traces.thinking import OnLoop
from opencompass_fastvllm.workflows.evaluation.request import WORK_DIR, EvalRequest, Evaluation
from opencompass_fastvllm.workflows.evaluation.tasks import find_tasks
from opencompass_fastvllm.workflows.typos import refuse_engine_typos

PathLike = str | os.PathLike[str]


@rewording_errors(KEYWORDS)
def evaluate(
    model: PathLike | Sequence[PathLike],
    tasks: PathLike | Sequence[PathLike],
    *,
    repeats: int | None = None,
    limit: int | None = None,
    max_tokens: int | None = None,
    budget: int | None = None,
    on_loop: OnLoop | None = None,
    temperature: float | None = None,
    top_p: float | None = None,
    top_k: int | None = None,
    lora: PathLike | None = None,
    server: str | Sequence[str] = (),
    trust_remote_code: bool = False,
    # The prompt
    system: str | None = None,
    prompt: str | None = None,
    examples: PathLike | None = None,
    shots: int | None = None,
    stop: str | Sequence[str] = (),
    base: bool = False,
    template_kwargs: Mapping[str, Any] | None = None,
    # The data
    question_column: str | None = None,
    answer_column: str | None = None,
    choice_columns: Sequence[str] = (),
    context_column: str | Sequence[str] = (),
    image_column: str | Sequence[str] = (),
    group_by: str | Sequence[str] = (),
    # Grading
    judge: PathLike | None = None,
    judge_server: str | None = None,
    judge_prompt: str | None = None,
    scorer: PathLike | None = None,
    allow_code: bool = False,
    sandbox: bool = True,
    # The run
    work_dir: PathLike = WORK_DIR,
    resume: bool | str = False,
    fail_under: float | None = None,
    **engine: Any,
) -> Evaluation:
    """Score a model, or a list of them, as `fastvllm eval` does.

    Any further keyword is a field of vLLM's `SamplingParams`, or an argument of its engine.
    Progress goes to standard error. Raises `FastVLLMError` unless every task gets its score.
    A sample with no verdict, or on which the scorer failed, gives a `RuntimeWarning`.
    A score below `fail_under` raises `GateFailed`.
    """
    request = _request_of(locals())
    refuse_engine_typos(engine, inspect.signature(evaluate).parameters.keys() - {"engine"})
    find_tasks(request)
    # The request goes through a file, which must not hold the token.
    has_token = isinstance(engine.get("hf_token"), str)
    env = {"HF_TOKEN": request.engine.pop("hf_token")} if has_token else {}
    if not require("sandbox", sandbox, bool):
        env[OFF_VARIABLE] = "1"
    with tempfile.NamedTemporaryFile() as mailbox:
        Path(mailbox.name).write_bytes(pickle.dumps(request))
        command = [sys.executable, "-m", __name__, mailbox.name]
        process = GuardedProcess(command, worker_environment(env), mailbox.fileno())
        try:
            process.wait()
        finally:
            process.stop(grace_seconds=0)
        answer = pickle.loads(Path(mailbox.name).read_bytes())
    if isinstance(answer, Evaluation):
        for score in answer.scores:
            if score.ungraded_rows and not score.group:
                warnings.warn(ungraded_note(score), RuntimeWarning, stacklevel=3)
        if fail_under is not None:
            require_at_least(fail_under, answer.results_by_model)
        return answer.rounded()
    if isinstance(answer, FastVLLMError):
        raise answer
    raise EngineError(f"The evaluation ended early:\n{process.explain(None)}")


def _request_of(keywords: Mapping[str, Any]) -> EvalRequest:
    """Give each field of the request the keyword of its name, in the form that a flag has."""
    resume = keywords["resume"]
    given = {**keywords, "resume": "latest" if resume is True else resume or None}
    model = keywords["model"]
    models = list(model) if isinstance(model, list | tuple) else [model]
    given |= {"model": models[0] if models else None, "more_models": models[1:]}
    values = {}
    for field in fields(EvalRequest):
        value = given[field.name]
        if field.name == "tasks" or field.default_factory is list:
            items = [value] if isinstance(value, str | os.PathLike) else value
            value = [_as_text(item) for item in items]
        elif field.default_factory is dict:
            value = dict(value or {})
        values[field.name] = _as_text(value)
    return EvalRequest(**values)


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


@rewording(KEYWORDS)
def serve(mailbox: Path) -> None:
    """Run the request that is pickled in this file, and replace it with the result or the error."""
    with holding_output(debug=False), without_collecting():
        from opencompass_fastvllm.workflows.evaluation.running import run_evaluation
        from opencompass_fastvllm.workflows.run import tasks_failed

    request: EvalRequest = pickle.loads(mailbox.read_bytes())
    credentials.remember(request.engine)
    credentials.hide_in_output()
    answer: Evaluation | FastVLLMError
    try:
        answer, failed = run_evaluation(request, find_tasks(request), [], print)
        answer = tasks_failed(failed) if failed else answer
    except FastVLLMError as error:
        answer = type(error)(credentials.scrubbed(str(error)))
    mailbox.write_bytes(pickle.dumps(answer))


if __name__ == "__main__":
    search_working_folder_last()
    serve(Path(sys.argv[1]))
