"""Build an evaluation's config, and run it in this process as `fastvllm run` would."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from mmengine.config import Config
from opencompass.utils import dataset_abbr_from_cfg

from opencompass_fastvllm.checkpoints import hubs
from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.errors.wording import reword
from opencompass_fastvllm.files import write_text
from opencompass_fastvllm.plugin.code_scorers import code_scorers_in
from opencompass_fastvllm.plugin.hooks import writing_configs_without_secrets
from opencompass_fastvllm.resume.earlier_runs import LIMIT_KEY
from opencompass_fastvllm.storage.run_folder import RunFolder
from opencompass_fastvllm.tasks.benchmarks import Benchmark
from opencompass_fastvllm.tasks.question_prompts import describe
from opencompass_fastvllm.workflows.config import limits
from opencompass_fastvllm.workflows.config.files import RECIPES, read_plain
from opencompass_fastvllm.workflows.config.own_modules import use_own_modules
from opencompass_fastvllm.workflows.evaluation.datasets import datasets_of
from opencompass_fastvllm.workflows.evaluation.grading import set_grading
from opencompass_fastvllm.workflows.evaluation.layout import lay_out
from opencompass_fastvllm.workflows.evaluation.model import Notify, model_for
from opencompass_fastvllm.workflows.evaluation.prompting import set_prompt
from opencompass_fastvllm.workflows.evaluation.request import EvalRequest, Evaluation
from opencompass_fastvllm.workflows.evaluation.several_models import one_request_each
from opencompass_fastvllm.workflows.evaluation.tasks import ConfigFile, OwnFile, Task, runs_code
from opencompass_fastvllm.workflows.isolation import leaving_no_trace
from opencompass_fastvllm.workflows.run import Command

HEADING = "# Made by `fastvllm eval`. Edit a copy, and give it to `fastvllm run`.\n"


def run_evaluation(
    request: EvalRequest,
    tasks: Sequence[Task],
    flags: Sequence[str],
    notify: Notify,
    preflight: bool = True,
) -> tuple[Evaluation, list[str]]:
    """Return the evaluation, and the names of the tasks that failed. `flags` go to OpenCompass."""
    with leaving_no_trace(), tempfile.TemporaryDirectory() as scratch:
        config, text = make_config(request, tasks, notify)
        notify = partial(_notify_reworded, notify)
        write_text(file := Path(scratch, "config.py"), text)

        def keep_config(run: RunFolder) -> None:
            if run.users_config.exists() and run.users_config.read_bytes() != text.encode():
                run.set_aside([run.users_config])
            write_text(run.users_config, text)
            notify(f"config: {run.users_config}")

        words = [str(file), *flags, *(["-r", request.resume] if request.resume else [])]
        command = Command(words, None, None, False, preflight, True, notify, keep_config)
        command.run()
    results = {model["abbr"]: command.results.get(model["abbr"], []) for model in config["models"]}
    return Evaluation.of(command.folder.path, results), command.failed


def make_config(
    request: EvalRequest, tasks: Sequence[Task], notify: Notify
) -> tuple[dict[str, Any], str]:
    """Make and print the choices. Return the config, and its text without secrets."""
    for task in tasks:  # before the rewording, which must not touch the user's own text
        if isinstance(task, OwnFile):
            for line in describe(task.path.name, task.found, not request.changes_prompt):
                notify(line)
    with hubs.signed_in(request.engine.get("hf_token")):
        config = _config_for_all(request, tasks, partial(_notify_reworded, notify), notify)
    with writing_configs_without_secrets():
        return config, HEADING + Config(config).pretty_text


def _notify_reworded(notify: Notify, message: str) -> None:
    notify(reword(message))


def _config_for_all(
    request: EvalRequest, tasks: Sequence[Task], notify: Notify, show: Notify
) -> dict[str, Any]:
    """Join the configs that the models would get by themselves."""
    if not request.more_models:
        return _config_for(request, tasks, notify, show)
    configs: list[dict[str, Any]] = []
    for number, (abbr, own) in enumerate(one_request_each(request).items(), 1):
        notify(f"model {number} of {len(request.models)}: {abbr}")
        prompts: list[str] = []
        configs.append(_config_for(own, tasks, lambda line: notify(f"  {line}"), prompts.append))
        configs[-1]["models"][0]["abbr"] = abbr
    for line in prompts:  # which are the same for every model
        show(line)
    config: dict[str, Any] = {**configs[0], "models": [each["models"][0] for each in configs]}
    if any(each["datasets"] != config["datasets"] for each in configs):  # as in their repeats
        config["model_dataset_combinations"] = [
            {"models": each["models"], "datasets": each["datasets"]} for each in configs
        ]
        config["summarizer"] = {"type": "opencompass_fastvllm.plugin.summarizer.PerModelSummarizer"}
    if not request.server:  # each layout counts on the whole machine
        config["infer"]["runner"]["max_num_workers"] = 1
    return config


def _config_for(
    request: EvalRequest, tasks: Sequence[Task], notify: Notify, show: Notify
) -> dict[str, Any]:
    model = model_for(request, notify)
    is_greedy = "temperature" not in model["generation_kwargs"]
    if is_greedy and (request.repeats or 1) > 1:
        notify("warning: greedy decoding makes every repeat the same. Set --temperature.")
    datasets: dict[str, Any] = {}
    samples = {}
    for task in tasks:
        own = datasets_of(task, request)
        if isinstance(task, ConfigFile) and any(code_scorers_in(own)) and not request.allow_code:
            raise runs_code(task.path.stem)
        for dataset in own:
            lines = set_prompt(dataset, task, request)
            for line in lines if dataset is own[0] else ():
                show(line)
            usual = task.repeats if isinstance(task, Benchmark) else dataset.get("n", 1)
            repeats = request.repeats or (1 if is_greedy or request.limit else usual)
            if repeats != dataset.get("n", 1):
                limits.set_repeats(dataset, repeats)
            name: str = dataset_abbr_from_cfg(dataset)
            if datasets.setdefault(name, dataset) is not dataset:
                raise ConfigError(f"Two tasks are both called {name!r}. Drop or rename one.")
            if rows := limits.limit_questions(dataset, request.limit):
                samples[name] = rows
            elif isinstance(task, OwnFile):
                samples[name] = repeats * len(task.found.questions[: request.limit])
            if repeats > 1 and dataset is own[0]:
                notify(
                    f"repeats: {repeats} of {task.name if isinstance(task, Benchmark) else name}"
                )
    set_grading(list(datasets.values()), request, model["max_out_len_override"], notify)
    stages = read_plain(str(RECIPES / "pooled.py"))
    config = {
        "models": [model],
        "datasets": list(datasets.values()),
        "infer": stages["infer"],
        "eval": stages["eval"],
        "work_dir": request.work_dir,
    }
    use_own_modules(config, [t.path.resolve().parent for t in tasks if isinstance(t, ConfigFile)])
    if request.limit:
        config[LIMIT_KEY] = request.limit
        notify(
            f"limit: the first {request.limit} questions of each dataset, so this is only a trial"
        )
    notify(f"estimated time: {lay_out(model, config['datasets'], samples, notify)}")
    return config
