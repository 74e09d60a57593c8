"""Runs OpenCompass's own command in this process, on a config that we have rewritten."""

import copy
import json
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmengine.config import Config
from opencompass.registry import PARTITIONERS, RUNNERS, TASKS
from opencompass.runners import LocalRunner
from opencompass.tasks import OpenICLEvalTask
from opencompass.utils import get_logger, model_abbr_from_cfg
from opencompass.utils.run import fill_eval_cfg, fill_infer_cfg

from opencompass_fastvllm.errors import ConfigError, FastVLLMError
from opencompass_fastvllm.plugin import hooks, staleness
from opencompass_fastvllm.plugin.config import Work, all_work, files_of, is_a, our_work
from opencompass_fastvllm.plugin.eval_task import AnswerEvalTask
from opencompass_fastvllm.plugin.hooks import Stock
from opencompass_fastvllm.plugin.partitioner import DataParallelPartitioner
from opencompass_fastvllm.plugin.preflight import check_before_running
from opencompass_fastvllm.plugin.renewal import renew
from opencompass_fastvllm.plugin.score_runner import ScoreHereRunner
from opencompass_fastvllm.progress import relay, terminal
from opencompass_fastvllm.results.run_scores import finished_scores, sheets_of
from opencompass_fastvllm.results.samples import DatasetResult
from opencompass_fastvllm.results.scores import Score
from opencompass_fastvllm.resume import earlier_runs
from opencompass_fastvllm.resume.earlier_runs import LIMIT_KEY
from opencompass_fastvllm.storage.run_folder import RunFolder
from opencompass_fastvllm.workflows.config import flags, limits, rewriting
from opencompass_fastvllm.workflows.isolation import leaving_no_trace
from opencompass_fastvllm.workflows.shards import prepare_shards


@dataclass
class Command:
    arguments: Sequence[str]
    limit: int | None
    path: str | None
    convert: bool
    preflight: bool
    answers_only: bool
    say: Callable[[str], None]
    # Called once the run is sure to start.
    on_start: Callable[[RunFolder], None] | None = None
    # OpenCompass's exit code says nothing of these.
    failed: list[str] = field(default_factory=list, init=False)

    def run(self) -> dict[str, list[Score]]:
        """Gives the scores of each of our models."""
        with leaving_no_trace(), relay.listening(self.say):
            hooks.run_command(self.arguments, self._load, self._after_stage)
        if self._is_dry_run:  # whatever lies in the folder is not this config's
            return {}
        self.failed += self._evaluators_errors()
        datasets: dict[str, dict[str, Any]] = defaultdict(dict)
        for work in our_work(self._config):
            datasets[model_abbr_from_cfg(work.model)] |= work.by_name
        return {abbr: finished_scores(self.folder, abbr, it) for abbr, it in datasets.items()}

    def sheets(self, model: str, scores: Sequence[Score]) -> list[DatasetResult]:
        return sheets_of(self.folder, model, [name for score in scores for name in score.datasets])

    def _after_stage(self, summarize: Stock, runner: Any, statuses: list[tuple[str, int]]) -> None:
        self.failed.extend(name for name, code in statuses if code)
        summarize(runner, statuses)
        staleness.refuse_outdated_results(our_work(self._config), self.folder)

    @property
    def folder(self) -> RunFolder:
        return RunFolder(Path(self._config["work_dir"]))  # OpenCompass has set it to the run's own

    def _load(self, _: Stock, args: Namespace) -> Any:
        terminal.forward_logs_to(get_logger())
        if not args.config and str(args.reuse).endswith(".py"):
            raise ConfigError(f"-r took {args.reuse} for a run's name. Put the config before -r.")
        config, changes = flags.load_with_flags(args, self.arguments)
        changes += rewriting.swap_models(config, self.convert)
        if self.path:
            changes += rewriting.read_from(config, self.path)
        config = _with_runners(config, args)
        changes += rewriting.score_answers(config, self.answers_only)
        local = is_a(config["infer"]["runner"], RUNNERS, LocalRunner)
        asked = any(word.startswith("--max-num-workers") for word in self.arguments)
        workers = args.max_num_workers if asked else None
        changes += rewriting.use_the_pool(config, workers, args.max_workers_per_gpu, local)
        changes += rewriting.score_whole_datasets(config)
        if self.limit:
            changes += limits.limit_rows(config, self.limit)
        for change in dict.fromkeys(changes):
            self.say(change)
        self._check(config, args)
        self._is_dry_run = args.dry_run
        if self.on_start and not args.dry_run:
            args.reuse = args.reuse or time.strftime("%Y%m%d_%H%M%S")  # as OpenCompass would
            self.on_start(RunFolder(_work_dir(config, args) / args.reuse))
        self._config = Config(config, format_python_code=False)
        return self._config

    def _check(self, config: dict[str, Any], args: Namespace) -> None:
        work_dir, limit = _work_dir(config, args), config.get(LIMIT_KEY)
        if args.reuse == "latest":
            models = list(map(model_abbr_from_cfg, config["models"]))
            datasets = {name for work in all_work(config) for name in work.by_name}
            args.reuse = earlier_runs.newest_with_work(work_dir, models, datasets, limit)
            self.say(f"resuming {args.reuse}" if args.reuse else f"no run in {work_dir} holds work")
        elif args.reuse and not (work_dir / args.reuse).exists():
            near = earlier_runs.nearest(work_dir, args.reuse)
            hint = f" The nearest one is {near}." if near else ""
            self.say(f"{work_dir} holds no run {args.reuse}, so a new one starts there.{hint}")
        if args.mode in ("eval", "viz") and not (args.reuse or args.read_from_station):
            raise ConfigError(f"-m {args.mode} needs an earlier run. Give -r, and the same -w.")
        run = RunFolder(work_dir / (args.reuse or "new"))
        if args.reuse:
            pairs = ((work.model, it) for work in all_work(config) for it in work.datasets)
            earlier_runs.refuse_another_limit(run, limit, (files_of(run, *pair) for pair in pairs))
            will_infer, will_score = args.mode in ("all", "infer"), args.mode in ("all", "eval")
            if not args.dry_run:
                renew(all_work(config), run, will_infer, will_score)
            pooled = is_a(config["infer"]["partitioner"], PARTITIONERS, DataParallelPartitioner)
            outgrown = staleness.outgrown(
                our_work(config), run, will_infer, args.dry_run, not pooled
            )
            if outgrown and not args.dry_run:  # checked first, so that a refusal moves nothing
                self._preflight(
                    [it.work for it in outgrown], RunFolder(run.path / "new"), config, args
                )
                staleness.set_aside(outgrown, run)
        self._preflight(all_work(config), run, config, args)
        if args.mode in ("all", "infer"):
            prepare_shards(config, run, args.dry_run)

    def _preflight(
        self, work: list[Work], run: RunFolder, config: dict[str, Any], args: Namespace
    ) -> None:
        if self.preflight and not args.dump_only_message_path:
            try:
                check_before_running(work, run, args.mode, config.get("judge_models") or ())
            except ConfigError as error:
                if not args.dry_run:
                    raise
                self.say(str(error))

    def _evaluators_errors(self) -> Iterator[str]:
        """Some evaluators return their error, where others raise it."""
        for model, datasets, _ in all_work(self._config):
            for dataset in datasets:
                file = files_of(self.folder, model, dataset).results
                results = json.loads(file.read_bytes()) if file.exists() else {}
                if "error" in results:
                    yield f"scoring {file.stem} ({results['error']}; move {file} away to retry)"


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
    plain_task = TASKS.get(runner.task.type) in (OpenICLEvalTask, AnswerEvalTask)
    if RUNNERS.get(runner.type) is LocalRunner and plain_task:
        runner.type = f"{ScoreHereRunner.__module__}.{ScoreHereRunner.__name__}"
    args.slurm = args.dlc = False
    return dict(filled.to_dict())


def tasks_failed(names: Sequence[str]) -> FastVLLMError:
    return FastVLLMError(
        f"These tasks failed: {', '.join(names)}. Their errors are above, or in the logs named "
        "above. Mend the cause, and run again with -r."
    )
