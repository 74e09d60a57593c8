"""The stages of a run: prepare its folder, infer, score and read the scores.

`fastvllm run` and `fastvllm eval` let OpenCompass's own command drive inference and scoring, on a
config that we have rewritten. `fastvllm sweep` calls the stages for each checkpoint.
"""

import copy
import json
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from mmengine.config import Config
from opencompass.partitioners import NaivePartitioner
from opencompass.registry import PARTITIONERS, RUNNERS, TASKS
from opencompass.runners import LocalRunner
from opencompass.tasks import OpenICLEvalTask
from opencompass.utils import get_logger, model_abbr_from_cfg
from opencompass.utils.run import fill_eval_cfg, fill_infer_cfg

from opencompass_fastvllm.errors import ConfigError, FastVLLMError
from opencompass_fastvllm.plugin import hooks
from opencompass_fastvllm.plugin.config import Work, all_work, files_of, is_a, our_work
from opencompass_fastvllm.plugin.confinement import require_sandbox
from opencompass_fastvllm.plugin.eval_task import AnswerEvalTask, PluginTask, WholeOutputEvalTask
from opencompass_fastvllm.plugin.hooks import Original, writing_configs_without_secrets
from opencompass_fastvllm.plugin.partitioner import DataParallelPartitioner
from opencompass_fastvllm.plugin.preflight import check_before_running
from opencompass_fastvllm.plugin.resuming import Split, read_facts, refuse_outdated_results
from opencompass_fastvllm.plugin.score_runner import ScoreHereRunner
from opencompass_fastvllm.progress import relay, terminal
from opencompass_fastvllm.progress.command_log import CommandLog
from opencompass_fastvllm.results.load_run import load_run
from opencompass_fastvllm.results.samples import DatasetResult
from opencompass_fastvllm.results.scores import Score, scores_of
from opencompass_fastvllm.resume import earlier_runs
from opencompass_fastvllm.resume.apply import apply, raise_refusals
from opencompass_fastvllm.resume.earlier_runs import LIMIT_KEY
from opencompass_fastvllm.resume.plan import Stages, plan_resume
from opencompass_fastvllm.storage.run_folder import RunFolder
from opencompass_fastvllm.storage.saved_config import SCORED_LATER_KEY
from opencompass_fastvllm.workflows.config import flags, limits, rewriting
from opencompass_fastvllm.workflows.heartbeat import CommandHeartbeat
from opencompass_fastvllm.workflows.isolation import leaving_no_trace
from opencompass_fastvllm.workflows.shards import SHARDING, shards_of, with_true_sizes

INFER_TASK = {"type": "opencompass_fastvllm.FastInferTask"}
Preflight = Callable[[list[Work], RunFolder, bool], None]  # the flag is whether to infer too


def prepare_folder(
    work: list[Work],
    run: RunFolder,
    stages: Stages,
    preflight: Preflight | None = None,
    split: Split | None = None,
    dry_run: bool = False,
) -> None:
    """Plan the resume, check the work that it leaves, and only then move any file."""
    plan = plan_resume(read_facts(work, run, split), stages)
    raise_refusals(plan)
    if preflight:
        actions = {(step.facts.model, step.facts.dataset): step.action for step in plan}
        # Preflight skips what has files, so it sees those that will be moved in an empty folder.
        for wanted, infers in ((("extend", "regenerate"), True), (("rescore",), False)):
            if again := _work_with(work, {key for key in actions if actions[key] in wanted}):
                preflight(again, RunFolder(run.path / "new"), infers)
        preflight(work, run, True)
    if not dry_run:
        apply(plan, run)


def inference_tasks(work: Work, run: RunFolder, replicas: int, debug: bool) -> list[Any]:
    """Return the task that generates what the model has left, on this machine."""
    infer = {"runner": {"type": "LocalRunner", "task": INFER_TASK, "debug": debug}}
    partitioner = DataParallelPartitioner(str(run.predictions), replicas)
    return partitioner(_config_of(work, run, infer=infer))


def score_predictions(work: Work, run: RunFolder, task: dict[str, Any]) -> None:
    """Run the scoring task on each of the datasets that has no results yet."""
    config = _config_of(work, run, eval={"runner": {"task": task}})
    ScoreHereRunner(task, max_num_workers=1).launch(NaivePartitioner(str(run.results))(config))


def read_results(work: Sequence[Work], run: RunFolder) -> dict[str, list[DatasetResult]]:
    """Return the results of each model, by its abbr."""
    datasets: dict[str, dict[str, Any]] = defaultdict(dict)
    for model_work in work:
        datasets[model_abbr_from_cfg(model_work.model)] |= model_work.by_name
    return {abbr: load_run(run, abbr, by_name) for abbr, by_name in datasets.items()}


def unscored(work: Work, run: RunFolder, scores: Sequence[Score] | None) -> list[str]:
    """Return the datasets that have no score. Other model classes have only results files."""
    scored = {name for score in scores or () if score.repeats for name in score.datasets}
    missing = []
    for name, dataset in work.by_name.items():
        results = files_of(run, work.model, dataset).results
        has_results = results.exists() or results.with_stem(f"{results.stem}_0").exists()
        if not has_results or (scores is not None and name not in scored):
            missing.append(name)
    return missing


@dataclass
class Command:
    """One `fastvllm run` or `fastvllm eval`."""

    arguments: Sequence[str]
    limit: int | None
    path: str | None
    convert: bool
    preflight: bool
    answers_only: bool
    notify: Callable[[str], None]
    # Called once the run is sure to start.
    on_start: Callable[[RunFolder], None] | None = None
    # The tasks that failed or left no score. OpenCompass's exit code says nothing of these.
    failed: list[str] = field(default_factory=list, init=False)
    results: dict[str, list[DatasetResult]] = field(default_factory=dict, init=False)  # by model

    def run(self) -> dict[str, list[Score]]:
        with CommandHeartbeat(lambda: bool(self.failed)) as self._heartbeat:
            return self._run_stages()

    def _run_stages(self) -> dict[str, list[Score]]:
        """Run every stage, and return the scores of each VLLMFastChat model."""
        self._log = CommandLog(self.notify)
        self.notify = self._log.notify
        with ExitStack() as stack:
            stack.enter_context(leaving_no_trace())
            stack.enter_context(writing_configs_without_secrets())
            stack.enter_context(relay.listening(self.notify))
            if "--debug" not in self.arguments:
                stack.enter_context(hooks.logging_only_to(self._log))
                stack.enter_context(hooks.summarizing(self._summarize))
            hooks.run_command(self.arguments, self._load, self._after_stage)
        if self._args.dry_run:  # whatever lies in the folder is not this config's
            return {}
        self.failed += self._evaluators_errors()
        self.results = read_results(our_work(self._config), self.folder)
        scores = {model: scores_of(results) for model, results in self.results.items()}
        self.failed = self.failed or list(self._missing_scores(scores))
        return scores

    def _summarize(self, summarize: Original, *args: Any, **kwargs: Any) -> Any:
        """Let OpenCompass print its summary only if that has rows which our table lacks."""
        has_groups = self._config.get("summarizer", {}).keys() - {"type", "config"}
        has_more = has_groups or len(our_work(self._config)) < len(all_work(self._config))
        with nullcontext() if has_more else self._log.keeping_stdout():
            return summarize(*args, **kwargs)

    def _after_stage(
        self, summarize: Original, runner: Any, statuses: list[tuple[str, int]]
    ) -> None:
        self.failed.extend(name for name, code in statuses if code)
        summarize(runner, statuses)
        refuse_outdated_results(our_work(self._config), self.folder)

    @property
    def folder(self) -> RunFolder:
        return RunFolder(Path(self._config["work_dir"]))  # OpenCompass has set it to the run's own

    def _load(self, _: Original, args: Namespace) -> Any:
        terminal.forward_logs_to(get_logger())
        if not args.config and str(args.reuse).endswith(".py"):
            raise ConfigError(f"-r took {args.reuse} for a run's name. Put the config before -r.")
        config, changes = flags.load_with_flags(args, self.arguments)
        changes += rewriting.swap_models(config, self.convert)
        if self.path:
            changes += rewriting.read_from(config, self.path)
        config = _with_runners(config, args)
        changes += rewriting.score_answers(config, self.answers_only)
        config.pop(SCORED_LATER_KEY, None)
        if args.mode == "infer":
            config[SCORED_LATER_KEY] = True
        local = is_a(config["infer"]["runner"], RUNNERS, LocalRunner)
        asked = any(word.startswith("--max-num-workers") for word in self.arguments)
        workers = args.max_num_workers if asked else None
        changes += rewriting.use_the_pool(config, workers, args.max_workers_per_gpu, local)
        changes += rewriting.score_whole_datasets(config)
        if self.limit:
            changes += limits.limit_rows(config, self.limit)
        for change in dict.fromkeys(changes):
            self.notify(change)
        self._args = args
        _refuse_unconfined_code(config, args.mode)
        self._find_earlier_run(config, args)
        self._prepare(config, args)
        if not args.reuse:  # OpenCompass would give two commands in one second the same folder
            args.reuse = RunFolder.create(_work_dir(config, args)).path.name
        if not args.dry_run:
            run = RunFolder(_work_dir(config, args) / args.reuse)
            self._log.open(run.command_log)
            if self.on_start:
                self.on_start(run)
        self._config = Config(config, format_python_code=False)
        if not args.dry_run:
            self._heartbeat.start(RunFolder(_work_dir(config, args) / args.reuse))
        return self._config

    def _find_earlier_run(self, config: dict[str, Any], args: Namespace) -> None:
        work_dir, limit = _work_dir(config, args), config.get(LIMIT_KEY)
        if args.reuse == "latest":
            models = list(map(model_abbr_from_cfg, config["models"]))
            datasets = {name for work in all_work(config) for name in work.by_name}
            args.reuse = earlier_runs.newest_with_work(work_dir, models, datasets, limit)
            self.notify(
                f"resuming {args.reuse}" if args.reuse else f"no run in {work_dir} holds work"
            )
        elif args.reuse and not (work_dir / args.reuse).exists():
            near = earlier_runs.nearest(work_dir, args.reuse)
            hint = f" The nearest one is {near}." if near else ""
            self.notify(f"{work_dir} holds no run {args.reuse}, so a new one starts there.{hint}")
        if args.mode in ("eval", "viz") and not (args.reuse or args.read_from_station):
            raise ConfigError(f"-m {args.mode} needs an earlier run. Give -r, and the same -w.")

    def _prepare(self, config: dict[str, Any], args: Namespace) -> None:
        work, partitioner = all_work(config), config["infer"]["partitioner"]
        # With no -r the folder does not exist yet, and its name must be none that a user has.
        run = RunFolder(_work_dir(config, args) / (args.reuse or ".new"))
        stages = Stages(
            infer=args.mode in ("all", "infer"),
            score=args.mode in ("all", "eval"),
            keeps_shards=not is_a(partitioner, PARTITIONERS, DataParallelPartitioner),
            other_limit=earlier_runs.other_limit(run, config.get(LIMIT_KEY)),
        )
        shards = stages.infer and our_work(config) and is_a(partitioner, PARTITIONERS, SHARDING)
        split = partial(shards_of, partitioner) if shards else None
        checks = self.preflight and not args.dump_only_message_path
        preflight = partial(self._preflight, config.get("judge_models") or ()) if checks else None
        prepare_folder(work, run, stages, preflight, split, args.dry_run)
        if shards:
            left = (
                dataset
                for model, datasets, _ in work
                for dataset in datasets
                if not files_of(run, model, dataset).predictions.exists()
            )
            config["infer"]["partitioner"] = with_true_sizes(partitioner, left)

    def _preflight(
        self, judges: Sequence[Any], work: list[Work], run: RunFolder, infers: bool
    ) -> None:
        try:
            check_before_running(work, run, self._args.mode if infers else "eval", judges)
        except ConfigError as error:
            if not self._args.dry_run:
                raise
            self.notify(str(error))

    def _missing_scores(self, scores: dict[str, list[Score]]) -> Iterator[str]:
        # With `judge_models`, the results lie under names that each summarizer chooses.
        asked = self._args.mode != "infer" and not self._args.dump_only_message_path
        if asked and not self._config.get("judge_models"):
            for work in all_work(self._config):
                abbr = model_abbr_from_cfg(work.model)
                for name in unscored(work, self.folder, scores.get(abbr)):
                    yield f"scoring {abbr}/{name} (it has no score)"

    def _evaluators_errors(self) -> Iterator[str]:
        """Yield the errors that evaluators returned in their results, and did not raise."""
        for model, datasets, _ in all_work(self._config):
            for dataset in datasets:
                file = files_of(self.folder, model, dataset).results
                results = json.loads(file.read_bytes()) if file.exists() else {}
                if "error" in results:
                    yield f"scoring {file.stem} ({results['error']}; move {file} away to retry)"


def _refuse_unconfined_code(config: dict[str, Any], mode: str) -> None:
    if mode != "infer":
        require_sandbox({"summarizer": config.get("summarizer")})
    if mode in ("all", "eval"):
        task = config["eval"]["runner"]["task"]
        work = [[each.model, each.datasets] for each in all_work(config)]
        require_sandbox(work, None if is_a(task, TASKS, PluginTask) else task["type"])


def _config_of(work: Work, run: RunFolder, **sections: Any) -> Any:
    config = {"models": [work.model], "datasets": work.datasets, "work_dir": str(run.path)}
    return Config(config | sections, format_python_code=False)


def _work_with(work: list[Work], pairs: set[tuple[str, str]]) -> list[Work]:
    """Return the part of the work that has these abbrs of a model and a dataset."""
    return [
        model_work._replace(datasets=[dataset])
        for model_work in work
        for name, dataset in model_work.by_name.items()
        if (model_abbr_from_cfg(model_work.model), name) in pairs
    ]


def _work_dir(config: dict[str, Any], args: Namespace) -> Path:
    return Path(args.work_dir or config.get("work_dir", "outputs/default"))


def _with_runners(config: dict[str, Any], args: Namespace) -> dict[str, Any]:
    """Fill in what OpenCompass would fill in later, which would undo our changes."""
    remote = args.slurm or args.dlc
    filled = Config(copy.deepcopy(config), format_python_code=False)
    filled.lark_bot_url = config.get("lark_bot_url") if args.lark else None
    if remote or not config.get("infer"):
        fill_infer_cfg(filled, args)
    if remote or not config.get("eval"):
        fill_eval_cfg(filled, args)
    runner = filled.eval.runner
    plain_task = TASKS.get(runner.task.type) in (
        OpenICLEvalTask,
        WholeOutputEvalTask,
        AnswerEvalTask,
    )
    if RUNNERS.get(runner.type) is LocalRunner and plain_task:
        runner.type = f"{ScoreHereRunner.__module__}.{ScoreHereRunner.__name__}"
    args.slurm = args.dlc = False
    return dict(filled.to_dict())


def tasks_failed(names: Sequence[str]) -> FastVLLMError:
    return FastVLLMError(
        f"These tasks failed: {', '.join(names)}. Their errors are above, or in the logs named "
        "above. Fix the cause, and run again with -r."
    )
