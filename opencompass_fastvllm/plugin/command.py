"""Runs OpenCompass's own command in this process, on a config that we have rewritten."""

import copy
import json
import sys
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

from mmengine.config import Config
from opencompass.cli import main as stock
from opencompass.registry import RUNNERS, TASKS
from opencompass.runners import LocalRunner
from opencompass.runners.base import BaseRunner
from opencompass.tasks import OpenICLEvalTask
from opencompass.utils import get_logger, model_abbr_from_cfg
from opencompass.utils.run import fill_eval_cfg, fill_infer_cfg

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.origins import results_of
from opencompass_fastvllm.plugin import flags, rewriting, run_folders, staleness
from opencompass_fastvllm.plugin.eval_task import AnswerEvalTask
from opencompass_fastvllm.plugin.preflight import check_before_running
from opencompass_fastvllm.plugin.registries import is_a
from opencompass_fastvllm.plugin.renewal import renew
from opencompass_fastvllm.plugin.score_runner import ScoreHereRunner
from opencompass_fastvllm.plugin.work import all_work, our_work, predictions_path
from opencompass_fastvllm.reporting import terminal
from opencompass_fastvllm.reporting.run_scores import finished_scores
from opencompass_fastvllm.scoring.scores import Score


@dataclass
class Command:
    arguments: Sequence[str]
    limit: int | None
    path: str | None
    convert: bool
    preflight: bool
    answers_only: bool
    say: Callable[[str], None]
    # OpenCompass's exit code says nothing of these.
    failed: list[str] = field(default_factory=list, init=False)

    def run(self) -> dict[str, list[Score]]:
        """Gives the scores of each of our models."""
        stock_summarize = BaseRunner.summarize

        def after_each_stage(runner: Any, statuses: list[tuple[str, int]]) -> None:
            self.failed.extend(name for name, code in statuses if code)
            stock_summarize(runner, statuses)
            staleness.refuse_outdated_results(our_work(self._config), self._run_dir)

        with (
            patch.object(sys, "argv", ["fastvllm run", *self.arguments]),
            patch.object(stock, "get_config_from_arg", self._load),
            patch.object(BaseRunner, "summarize", after_each_stage),
        ):
            stock.main()
        self.failed += self._evaluators_errors()
        datasets: dict[str, dict[str, Any]] = defaultdict(dict)
        for work in our_work(self._config):
            datasets[model_abbr_from_cfg(work.model)] |= work.by_name
        return {abbr: finished_scores(self._run_dir, abbr, it) for abbr, it in datasets.items()}

    @property
    def _run_dir(self) -> Path:
        return Path(self._config["work_dir"])  # OpenCompass has set it to the run's own

    def _load(self, args: Namespace) -> Any:
        terminal.forward_logs_to(get_logger())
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
        if self.limit:
            changes += rewriting.limit_rows(config, self.limit)
        for change in dict.fromkeys(changes):
            self.say(change)
        self._check(config, args)
        self._config = Config(config, format_python_code=False)
        return self._config

    def _check(self, config: dict[str, Any], args: Namespace) -> None:
        work_dir = Path(args.work_dir or config.get("work_dir", "outputs/default"))
        if args.reuse == "latest":
            models = list(map(model_abbr_from_cfg, config["models"]))
            args.reuse = run_folders.newest_with_work(work_dir, models, self.limit)
            self.say(f"resuming {args.reuse}" if args.reuse else f"no run in {work_dir} holds work")
        if args.mode in ("eval", "viz") and not (args.reuse or args.read_from_station):
            raise ConfigError(f"-m {args.mode} needs an earlier run. Give -r, and the same -w.")
        run_dir = work_dir / (args.reuse or "new")
        if args.reuse:
            run_folders.refuse_another_limit(run_dir, self.limit)
            will_infer, will_score = args.mode in ("all", "infer"), args.mode in ("all", "eval")
            if not args.dry_run:
                renew(all_work(config), run_dir, will_infer, will_score)
            staleness.refuse_stale(our_work(config), run_dir, will_infer)
        if self.preflight and not args.dump_only_message_path:
            judges = config.get("judge_models") or ()
            try:
                check_before_running(all_work(config), run_dir, args.mode, judges)
            except ConfigError as error:
                if not args.dry_run:
                    raise
                self.say(str(error))

    def _evaluators_errors(self) -> Iterator[str]:
        """Some evaluators return their error, where others raise it."""
        for model, datasets, _ in all_work(self._config):
            for dataset in datasets:
                file = results_of(predictions_path(model, dataset, self._run_dir), self._run_dir)
                results = json.loads(file.read_bytes()) if file.exists() else {}
                if "error" in results:
                    yield f"scoring {file.stem} ({results['error']}; move {file} away to retry)"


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
