"""Check that each judge's config is complete, and that the judge replies."""

import inspect
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from opencompass.evaluator import GenericLLMEvaluator
from opencompass.registry import ICL_EVALUATORS, MODELS
from opencompass.utils import build_model_from_cfg

from opencompass_fastvllm import credentials
from opencompass_fastvllm.digests import digest_json
from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.plugin import hooks
from opencompass_fastvllm.plugin.config import is_a, is_ours
from opencompass_fastvllm.plugin.judge.evaluator import is_served
from opencompass_fastvllm.plugin.judge.replies import Case
from opencompass_fastvllm.plugin.judge.server import ServedJudge
from opencompass_fastvllm.plugin.preflight import models
from opencompass_fastvllm.plugin.preflight.child_process import NoReply, run_in_subprocess
from opencompass_fastvllm.plugin.preflight.findings import PreflightFinding, cause
from opencompass_fastvllm.replicas.devices import visible_gpus
from opencompass_fastvllm.settings.datasets import parts_named
from opencompass_fastvllm.settings.model import ModelSettings
from opencompass_fastvllm.settings.values import jsonable, plain

VARIABLES = ("OC_JUDGE_MODEL", "OC_JUDGE_API_KEY", "OC_JUDGE_API_BASE")
# The keys that locate a model's files, in our model class and in others.
FILE_KEYS = ("path", "model_kwargs", "lora_path")
ANSWER_SECONDS = 120
QUESTION = "Reply with the letter A, and nothing else."


def check(datasets: Mapping[str, Any], judge_models: Sequence[Any]) -> Iterator[PreflightFinding]:
    asked = [("judge_models", judge) for judge in judge_models]
    for name, dataset in datasets.items():
        eval_cfg = dataset.get("eval_cfg") or {}
        for part in (
            found for key in ("evaluator", "llm_evaluator") for found in parts_named(eval_cfg, key)
        ):
            if judge := part.get("judge_cfg"):
                asked += [(name, member) for member in judge.get("judgers", [judge])]
            elif _uses_default_judge(part):
                unset = [variable for variable in VARIABLES if not os.environ.get(variable)]
                if unset:
                    yield _without_variables(name, unset)
                else:
                    asked.append((name, GenericLLMEvaluator.default_judge_cfg.fget(None)))
    problems: dict[str, list[str]] = {}
    for name, judge in asked:
        needed, visible = judge.get("run_cfg", {}).get("num_gpus", 0), len(visible_gpus())
        if needed > visible:  # with none at all, this may be a cluster's login node
            text = f"its judge needs num_gpus={needed}, and {visible} are visible here."
            yield PreflightFinding(name, text, fatal=visible > 0)
        if (key := digest_json(jsonable(plain(judge)))) not in problems:
            problems[key] = _problems(plain(judge))
        yield from (PreflightFinding(name, f"its judge {problem}") for problem in problems[key])


def _uses_default_judge(part: Any) -> bool:
    try:
        return is_a(part, ICL_EVALUATORS, GenericLLMEvaluator)
    except RuntimeError:  # it cannot be imported, which another check reports
        return False


def _without_variables(name: str, unset: list[str]) -> PreflightFinding:
    if unset == ["OC_JUDGE_API_BASE"]:
        text = "OC_JUDGE_API_BASE is unset, so its judge is OpenAI's API. That was not tried."
        return PreflightFinding(name, text, fatal=False)
    return PreflightFinding(
        name, f"its judge_cfg is empty, and {', '.join(unset)} are unset. Fill in one or the other."
    )


def _problems(judge: dict[str, Any]) -> list[str]:
    if is_served(judge) and judge.get("path"):
        return _problems_of_server(judge)
    if lacking := [key for key in ("type", "path") if not judge.get(key)]:
        return [f"has no {' or '.join(lacking)}. Fill in judge_cfg as for a model."]
    try:
        kind = MODELS.get(judge["type"]) if isinstance(judge["type"], str) else judge["type"]
    except RuntimeError:
        kind = None
    if kind is None:
        return [f"is of the type {judge['type']!r}, which cannot be imported."]
    if is_ours(judge):
        found = [finding.text for finding in models.check(judge, [], {}) if finding.fatal]
        if found or not judge.get("servers"):
            return [f"cannot run: {text}" for text in found]
    elif not kind.is_api:  # asking it would load its weights
        return [
            f"cannot run: {finding.text}"
            for finding in models.check_files(
                judge["path"], ModelSettings.parse({key: judge.get(key) for key in FILE_KEYS})
            )
        ]
    if "retry" in inspect.signature(kind).parameters:
        judge["retry"] = 1
    try:
        problem = run_in_subprocess(partial(_ask, judge), ANSWER_SECONDS)
    except NoReply as silence:
        problem = str(silence)
    return (
        [f"does not answer ({problem}). Check its address, key and model name."] if problem else []
    )


def _problems_of_server(judge: dict[str, Any]) -> list[str]:
    client = ServedJudge(judge)
    errors: list[str] = []
    case = Case([{"role": "user", "content": QUESTION}], failures=0)
    try:
        client.ask({"trial": case}, lambda _, verdict: errors.append(verdict.error))
    except ConfigError as error:
        return [f"cannot be asked. {error}"]
    fix = "Check its address, key and model name."
    return [] if client.has_replied else [f"failed a trial: {errors[0]}. {fix}"]


def _ask(judge: dict[str, Any]) -> str:
    errors: list[str] = []  # the client logs the real cause, and raises something vaguer

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            errors.append(record.getMessage())

    try:
        with hooks.logging_only_to(Collector(logging.ERROR)):
            [reply] = build_model_from_cfg(judge).generate(
                [QUESTION], judge.get("max_out_len") or 512
            )
        return "" if reply else "its reply was empty"
    except Exception as error:
        credentials.remember(judge)
        return f"{credentials.scrubbed('; '.join(errors[-2:]) or cause(error)):.400}"
