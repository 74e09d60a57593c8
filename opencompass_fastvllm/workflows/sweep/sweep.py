"""Runs a config's datasets on each checkpoint, and scores each one as it ends."""

import copy
import os
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from mmengine.config import Config
from opencompass.tasks import OpenICLEvalTask
from opencompass.utils import get_logger

from opencompass_fastvllm.checkpoints import contents
from opencompass_fastvllm.errors import ConfigError, FastVLLMError
from opencompass_fastvllm.plugin import hooks, preflight
from opencompass_fastvllm.plugin.config import Work, files_of, is_ours
from opencompass_fastvllm.plugin.confinement import require_sandbox
from opencompass_fastvllm.plugin.partitioner import with_a_layout
from opencompass_fastvllm.plugin.resuming import read_facts
from opencompass_fastvllm.progress import relay, terminal
from opencompass_fastvllm.progress.command_log import CommandLog
from opencompass_fastvllm.replicas import devices
from opencompass_fastvllm.results.paired import Means
from opencompass_fastvllm.results.samples import DatasetResult
from opencompass_fastvllm.results.scores import scores_of
from opencompass_fastvllm.resume.plan import Stages, plan_resume
from opencompass_fastvllm.storage.origins import SUFFIX, read_origin
from opencompass_fastvllm.storage.run_folder import RunFolder
from opencompass_fastvllm.workflows import run as stages
from opencompass_fastvllm.workflows.config import limits, rewriting
from opencompass_fastvllm.workflows.config.loading import load_config
from opencompass_fastvllm.workflows.config.own_modules import FOLDERS_KEY
from opencompass_fastvllm.workflows.heartbeat import CommandHeartbeat
from opencompass_fastvllm.workflows.sweep import runner
from opencompass_fastvllm.workflows.sweep.finding import Checkpoint, in_step_order
from opencompass_fastvllm.workflows.sweep.folder import claim_folder
from opencompass_fastvllm.workflows.sweep.output import write_sweep
from opencompass_fastvllm.workflows.sweep.trackers import TRACKERS, points_of


class Sweep:
    def __init__(
        self,
        config_file: str,
        limit: int | None,
        answers_only: bool,
        notify: Callable[[str], None],
    ) -> None:
        terminal.forward_logs_to(get_logger())
        config = load_config(Namespace(config=config_file, accelerator=None))
        changes = list(rewriting.swap_models(config, convert=False))
        [template, *others] = config["models"]
        if others or not is_ours(template) or template.get("servers"):
            raise ConfigError(
                "A sweep puts each checkpoint in the place of the config's one model, which must "
                "be a VLLMFastChat or VLLMwithChatTemplate with no servers."
            )
        require_sandbox([template, config["datasets"]])
        task = {"type": "opencompass.tasks.OpenICLEvalTask", "dump_details": True}
        self._scoring: dict[str, Any] = {"eval": {"runner": {"task": task}}}
        self._scoring |= {FOLDERS_KEY: config[FOLDERS_KEY]} if FOLDERS_KEY in config else {}
        self._answers_only = answers_only
        changes += rewriting.score_answers(self._scoring, answers_only)
        if template.get("lora_path"):
            changes.append("the config's lora_path is not used, since a checkpoint takes its place")
        for change in [*changes, *(limits.limit_rows(config, limit) if limit else ())]:
            notify(change)
        self._template, self._datasets = template, config["datasets"]
        self._notify = notify
        self._checkpoints: list[Checkpoint] = []

    @contextmanager
    def in_folder(
        self, given: Path | None, pattern: str, limit: int | None, log_to: Sequence[str]
    ) -> Iterator[Path]:
        """Work in the given folder, or else in the one that belongs to this glob and config."""
        if given and (difference := self._difference_from(RunFolder(given))):
            raise ConfigError(
                f"{given} holds a sweep of another config: {difference}. Its table is left as it "
                "is. Give another -w, or put the settings back."
            )

        def continues(run: RunFolder) -> bool:
            if difference := self._difference_from(run):
                self._notify(
                    f"{run.path} is left as it is, since it has another config: {difference}"
                )
            return not difference

        claim = nullcontext(given) if given else claim_folder(pattern, limit, continues)
        with claim as folder, CommandHeartbeat(self._has_failed) as heartbeat, ExitStack() as stack:
            self._run = RunFolder(folder.absolute())
            heartbeat.start(self._run)
            self._trackers = [
                stack.enter_context(closing(TRACKERS[name](self._run)))
                for name in dict.fromkeys(log_to)
            ]
            yield folder

    @contextmanager
    def logging_to_its_folder(self) -> Iterator[None]:
        """Show the tasks' progress and warnings, and keep OpenCompass's own lines in the log."""
        log = CommandLog(self._notify)
        log.open(self._run.command_log)
        self._notify = log.notify
        with hooks.logging_only_to(log), relay.listening(log.notify):
            yield

    def _has_failed(self) -> bool:
        has_failure = any(checkpoint.status == "failed" for checkpoint in self._checkpoints)
        return has_failure or not any(checkpoint.scores for checkpoint in self._checkpoints)

    def _difference_from(self, run: RunFolder) -> str:
        """Return why this config would not give the folder's table again, or else ""."""
        self._run = run
        for checkpoint in self._earlier([]):
            work = self._work(checkpoint)
            for name in run.predicted_datasets(checkpoint.name):
                if name not in work.by_name:
                    return f"it has the dataset {name}"
            with suppress(FastVLLMError):  # damage spoils that checkpoint's row alone
                for step in plan_resume(read_facts([work], run), Stages(infer=True, score=True)):
                    if step.other_config:
                        return step.reason
        return ""

    def results(self) -> dict[str, list[DatasetResult]]:
        """Return the results of each checkpoint that has a score."""
        scored = [self._work(checkpoint) for checkpoint in self._checkpoints if checkpoint.scores]
        return stages.read_results(scored, self._run)

    def check_datasets(self) -> None:
        """Run the datasets' preflight now, since a watch may wait hours for a checkpoint."""
        work = Work(self._template, self._datasets, self._answers_only)
        preflight.check_before_running([work], self._run, mode="eval")

    def run(
        self, found: list[Checkpoint], workers: int | None, check: bool, debug: bool
    ) -> list[Checkpoint]:
        scored_in = {checkpoint.name: checkpoint.folder for checkpoint in self._earlier([])}
        for checkpoint in found:  # verl prunes a step's weights, and leaves the folder above them
            inner = scored_in.get(checkpoint.name, checkpoint.folder)
            if checkpoint.status == "incomplete" and inner.is_relative_to(checkpoint.folder):
                checkpoint.folder = inner
        self._checkpoints = checkpoints = in_step_order([*found, *self._earlier(found)])
        for checkpoint in checkpoints:
            self._prepare(checkpoint)
        if check:
            self._preflight(checkpoints)
        waiting = [checkpoint for checkpoint in checkpoints if checkpoint.status == "waiting"]
        to_infer = [checkpoint for checkpoint in waiting if not self._is_predicted(checkpoint)]
        self._notify(f"{len(to_infer)} of {len(checkpoints)} checkpoints are left to run")
        self._save_config(checkpoints)
        write_sweep(checkpoints, self._run.path)

        ended = self._infer(to_infer, workers, debug)
        task = {"models": [self._template], "datasets": [self._datasets], "work_dir": ""}
        if OpenICLEvalTask(Config(task)).num_gpus:  # a judge must wait for the GPUs
            ended = iter(list(ended))
        for group in ([checkpoint for checkpoint in waiting if checkpoint not in to_infer], ended):
            for checkpoint in group:
                self._score(checkpoint)
                write_sweep(checkpoints, self._run.path)
                # The earlier scores are read back first, and the logs must not lack them meanwhile.
                if all(other in to_infer for other in waiting if other.status == "waiting"):
                    self._log_scores()
        self._log_scores()
        if self._trackers and (stepless := points_of(checkpoints)[1]):
            self._notify(
                f"warning: {', '.join(stepless)} cannot be logged by step. Each name needs a whole "
                "number of its own, as in checkpoint-500."
            )
        return checkpoints

    def _log_scores(self) -> None:
        for tracker in self._trackers:
            tracker.update(points_of(self._checkpoints)[0])

    def _earlier(self, found: list[Checkpoint]) -> Iterator[Checkpoint]:
        """Yield the folder's other checkpoints. Their scores stay after a trainer prunes them."""
        names = {checkpoint.name for checkpoint in found}
        for record in sorted(self._run.predictions.glob(f"*/**/*{SUFFIX}")):
            origin, name = read_origin(record), record.relative_to(self._run.predictions).parts[0]
            if origin and origin.paths and name not in names:
                names.add(name)
                # The first release also put the config's own adapter on a whole checkpoint.
                is_adapter = name in origin.paths[-1].replace("/", "_")
                folder = Path(origin.paths[-is_adapter])
                yield Checkpoint(name, folder, "incomplete", "--checkpoints does not name it")

    def _model(self, checkpoint: Checkpoint) -> dict[str, Any]:
        model: dict[str, Any] = copy.deepcopy(self._template) | {"abbr": checkpoint.name}
        folder = checkpoint.folder
        if self._is_adapter(checkpoint):
            return model | {"lora_path": str(folder)}
        engine = model["model_kwargs"] = model.get("model_kwargs") or {}
        if not (folder / "tokenizer_config.json").exists():  # trainers often leave it out
            engine.setdefault("tokenizer", model["path"])
        model.pop("lora_path", None)
        return model | {"path": str(folder)}

    def _work(self, checkpoint: Checkpoint) -> Work:
        return Work(self._model(checkpoint), self._datasets, self._answers_only)

    def _is_adapter(self, checkpoint: Checkpoint) -> bool:
        folder = checkpoint.folder
        with suppress(OSError):  # a trainer may have pruned it
            return contents.is_adapter(folder)
        records = (self._run.predictions / checkpoint.name).rglob(f"*{SUFFIX}")
        return any(
            origin and origin.paths[1:] == [str(folder)] for origin in map(read_origin, records)
        )

    def _predicted(self, checkpoint: Checkpoint) -> list[Any]:
        model = {"abbr": checkpoint.name}
        return [
            dataset
            for dataset in self._datasets
            if files_of(self._run, model, dataset).predictions.exists()
        ]

    def _is_predicted(self, checkpoint: Checkpoint) -> bool:
        return len(self._predicted(checkpoint)) == len(self._datasets)

    def _prepare(self, checkpoint: Checkpoint) -> None:
        """Resume the checkpoint's files, and set its status by what is left to do."""
        if not checkpoint.folder.exists():
            checkpoint.status, checkpoint.note = "incomplete", "its folder is gone"
        try:
            wanted = Stages(infer=checkpoint.status != "incomplete", score=True)
            stages.prepare_folder([self._work(checkpoint)], self._run, wanted)
        except FastVLLMError as error:
            if checkpoint.status != "incomplete":
                checkpoint.status, checkpoint.note = "failed", f"{error} -w starts a new run."
            else:
                checkpoint.note += ", and its earlier score is not for these settings or files"
            return
        if checkpoint.status != "incomplete":
            return
        if self._is_predicted(checkpoint):  # it needs no weights now
            checkpoint.status, checkpoint.note = "waiting", ""
        else:
            self._read_scores(checkpoint)
            self._notify(f"skipping {checkpoint.name}: {checkpoint.note}")

    def _read_scores(self, checkpoint: Checkpoint) -> None:
        [results] = stages.read_results([self._work(checkpoint)], self._run).values()
        scores = scores_of(results)
        checkpoint.scores = scores if any(score.repeats for score in scores) else []
        whole = {score.name for score in checkpoint.scores if not score.partial}
        checkpoint.means = {
            result.name: Means(result.means, result.repeats, result.is_right_or_wrong, result.scale)
            for result in results
            if result.is_graded and result.name in whole
        }

    def _preflight(self, checkpoints: list[Checkpoint]) -> None:
        """Check the first good checkpoint for all of them. A bad one must not stop the rest."""
        for checkpoint in checkpoints:
            if checkpoint.status != "waiting" or self._is_predicted(checkpoint):
                continue
            findings = preflight.models.check(self._model(checkpoint), [], {})
            if faults := [finding.text for finding in findings if finding.fatal]:
                checkpoint.status, checkpoint.note = "failed", " ".join(faults)
            else:
                preflight.check_before_running([self._work(checkpoint)], self._run)
                return

    def _save_config(self, checkpoints: list[Checkpoint]) -> None:
        """Save the config as OpenCompass does: tasks and `fastvllm report` read it."""
        file = self._run.config(f"{time.strftime('%Y%m%d_%H%M%S')}_{os.getpid()}")
        file.parent.mkdir(parents=True, exist_ok=True)
        config = {"models": list(map(self._model, checkpoints)), "datasets": self._datasets}
        Config(config | self._scoring, format_python_code=False).dump(str(file))

    def _infer(
        self, checkpoints: list[Checkpoint], workers: int | None, debug: bool
    ) -> Iterator[Checkpoint]:
        if not checkpoints:
            return
        sized = with_a_layout(self._model(checkpoints[0]), self._datasets)
        self._template["run_cfg"] = sized.get("run_cfg", {})
        if size := (sized.get("model_kwargs") or {}).get("tensor_parallel_size"):
            self._template["model_kwargs"]["tensor_parallel_size"] = size
        slots = workers or 1
        if each := self._template["run_cfg"].get("num_gpus", 0):
            held = max(1, len(devices.visible_gpus()) // each)
            slots = min(workers or held, held)
        shares = runner.replicas_for(len(checkpoints), slots)
        tasks = []
        for checkpoint, replicas in zip(checkpoints, shares, strict=True):
            tasks += stages.inference_tasks(self._work(checkpoint), self._run, replicas, debug)
        for task in tasks:
            task["models"][0]["_layout"]["beside_others"] = True
        for place, succeeded in runner.as_they_end(tasks, slots, debug):
            checkpoint = checkpoints[place]
            if not succeeded:
                log = "above" if debug else f"in {self._run.logs}/infer/{checkpoint.name}"
                checkpoint.status, checkpoint.note = "failed", f"its error is {log}"
            yield checkpoint

    def _score(self, checkpoint: Checkpoint) -> None:
        work = self._work(checkpoint)
        predicted = work._replace(datasets=self._predicted(checkpoint))
        stages.score_predictions(predicted, self._run, self._scoring["eval"]["runner"]["task"])
        self._read_scores(checkpoint)
        unscored = stages.unscored(work, self._run, checkpoint.scores)
        if checkpoint.status == "waiting":
            checkpoint.status = "failed" if unscored else "scored"
            checkpoint.note = f"{unscored[0]} got no score" if unscored else ""
        self._notify(f"{checkpoint.name}: {checkpoint.status}")
