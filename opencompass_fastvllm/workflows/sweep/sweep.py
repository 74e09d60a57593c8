"""Runs a config's datasets on each checkpoint, and scores each one as it ends."""

import copy
import os
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmengine.config import Config
from opencompass.partitioners import NaivePartitioner
from opencompass.tasks import OpenICLEvalTask
from opencompass.utils import get_logger

from opencompass_fastvllm.checkpoints import contents
from opencompass_fastvllm.errors import ConfigError, FastVLLMError
from opencompass_fastvllm.plugin import preflight, staleness
from opencompass_fastvllm.plugin.config import Work, files_of, is_ours
from opencompass_fastvllm.plugin.partitioner import DataParallelPartitioner, with_a_layout
from opencompass_fastvllm.plugin.renewal import renew
from opencompass_fastvllm.plugin.score_runner import ScoreHereRunner
from opencompass_fastvllm.progress import terminal
from opencompass_fastvllm.replicas import devices
from opencompass_fastvllm.results.paired import Means
from opencompass_fastvllm.results.run_scores import finished_scores, sheets_of
from opencompass_fastvllm.storage.origins import SUFFIX, read_origin
from opencompass_fastvllm.storage.run_folder import RunFolder
from opencompass_fastvllm.workflows.config import limits, rewriting
from opencompass_fastvllm.workflows.config.loading import load_config
from opencompass_fastvllm.workflows.sweep import runner
from opencompass_fastvllm.workflows.sweep.finding import Checkpoint, in_step_order
from opencompass_fastvllm.workflows.sweep.output import write_sweep


class Sweep:
    def __init__(
        self,
        config_file: str,
        folder: Path,
        limit: int | None,
        answers_only: bool,
        say: Callable[[str], None],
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
        task = {"type": "opencompass.tasks.OpenICLEvalTask", "dump_details": True}
        self._scoring: dict[str, Any] = {"eval": {"runner": {"task": task}}}
        self._answers_only = answers_only
        changes += rewriting.score_answers(self._scoring, answers_only)
        if template.get("lora_path"):
            changes.append("the config's lora_path is not used, since a checkpoint takes its place")
        for change in [*changes, *(limits.limit_rows(config, limit) if limit else ())]:
            say(change)
        self._template, self._datasets = template, config["datasets"]
        self._folder, self._say = folder.absolute(), say
        self._run = RunFolder(self._folder)

    def check_datasets(self) -> None:
        """For a watch, whose first checkpoint may be hours away."""
        work = Work(self._template, self._datasets, self._answers_only)
        preflight.check_before_running([work], self._run, mode="eval")

    def run(
        self, found: list[Checkpoint], workers: int | None, check: bool, debug: bool
    ) -> list[Checkpoint]:
        checkpoints = in_step_order([*found, *self._earlier(found)])
        for checkpoint in checkpoints:
            self._sort_out(checkpoint)
        if check:
            self._preflight([it for it in checkpoints if it.status == "waiting"])
        waiting = [it for it in checkpoints if it.status == "waiting"]
        to_infer = [it for it in waiting if len(self._predicted(it)) < len(self._datasets)]
        self._say(f"{len(to_infer)} of {len(checkpoints)} checkpoints are left to run")
        self._save_config(checkpoints)
        write_sweep(checkpoints, self._folder)

        ended = self._infer(to_infer, workers, debug)
        if OpenICLEvalTask(self._task_config(self._template)).num_gpus:  # a judge must wait
            ended = iter(list(ended))
        for group in ([it for it in waiting if it not in to_infer], ended):
            for checkpoint in group:
                self._score(checkpoint)
                write_sweep(checkpoints, self._folder)
        return checkpoints

    def _earlier(self, found: list[Checkpoint]) -> Iterator[Checkpoint]:
        """A trainer prunes old checkpoints, whose scores stay in the table."""
        names = {it.name for it in found}
        for record in sorted(self._run.predictions.glob(f"*/**/*{SUFFIX}")):
            origin, name = read_origin(record), record.relative_to(self._run.predictions).parts[0]
            if origin and origin.paths and name not in names:
                names.add(name)
                is_adapter = origin.paths[0] == self._template["path"]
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
        return any(it and it.paths[1:] == [str(folder)] for it in map(read_origin, records))

    def _predicted(self, checkpoint: Checkpoint) -> list[Any]:
        model = {"abbr": checkpoint.name}
        return [it for it in self._datasets if files_of(self._run, model, it).predictions.exists()]

    def _sort_out(self, checkpoint: Checkpoint) -> None:
        if not checkpoint.folder.exists():
            checkpoint.status, checkpoint.note = "incomplete", "its folder is gone"
        try:
            work = [self._work(checkpoint)]
            renew(work, self._run, checkpoint.status != "incomplete", will_score=True)
            staleness.refuse_stale(work, self._run, checkpoint.status != "incomplete")
        except FastVLLMError as error:
            if checkpoint.status != "incomplete":
                checkpoint.status, checkpoint.note = "failed", f"{error} A new run is a new -w."
            else:
                checkpoint.note += ", and its earlier score is not for these settings or files"
            return
        if checkpoint.status != "incomplete":
            return
        if len(self._predicted(checkpoint)) == len(self._datasets):  # it needs no weights now
            checkpoint.status, checkpoint.note = "waiting", ""
        else:
            self._read_scores(checkpoint)
            self._say(f"passing over {checkpoint.name}: {checkpoint.note}")

    def _read_scores(self, checkpoint: Checkpoint) -> None:
        datasets = Work(None, self._datasets).by_name
        scores = finished_scores(self._run, checkpoint.name, datasets)
        checkpoint.scores = scores if any(it.repeats for it in scores) else []
        checkpoint.means = {
            score.name: Means(sheet.means, sheet.repeats)
            for score in checkpoint.scores
            for sheet in sheets_of(self._run, checkpoint.name, score.datasets)
            if sheet.is_marked and not score.partial
        }

    def _preflight(self, waiting: list[Checkpoint]) -> None:
        """One bad checkpoint must not stop the rest, so the first good one stands for all."""
        for checkpoint in waiting:
            model = self._model(checkpoint)
            if len(self._predicted(checkpoint)) == len(self._datasets):
                continue
            if faults := [it.text for it in preflight.models.check(model, [], {}) if it.fatal]:
                checkpoint.status, checkpoint.note = "failed", " ".join(faults)
            else:
                preflight.check_before_running([self._work(checkpoint)], self._run)
                return

    def _save_config(self, checkpoints: list[Checkpoint]) -> None:
        """As OpenCompass does. Tasks find their launcher by it, and reports their datasets."""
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
        infer = {"runner": {"type": "LocalRunner", "task": runner.TASK, "debug": debug}}
        tasks = []
        for checkpoint, replicas in zip(checkpoints, shares, strict=True):
            partitioner = DataParallelPartitioner(str(self._run.predictions), replicas)
            tasks += partitioner(self._config(self._model(checkpoint), self._datasets, infer=infer))
        for task in tasks:
            task["models"][0]["_layout"]["beside_others"] = True
        for place, succeeded in runner.as_they_end(tasks, slots, debug):
            checkpoint = checkpoints[place]
            if not succeeded:
                log = "above" if debug else f"in {self._run.logs}/infer/{checkpoint.name}"
                checkpoint.status, checkpoint.note = "failed", f"its error is {log}"
            yield checkpoint

    def _score(self, checkpoint: Checkpoint) -> None:
        model = self._model(checkpoint)
        config = self._config(model, self._predicted(checkpoint), **self._scoring)
        tasks = NaivePartitioner(str(self._run.results))(config)
        ScoreHereRunner(self._scoring["eval"]["runner"]["task"], max_num_workers=1).launch(tasks)
        self._read_scores(checkpoint)
        scored = {name for it in checkpoint.scores if it.repeats for name in it.datasets}
        unscored = [
            name
            for name, dataset in self._work(checkpoint).by_name.items()
            if name not in scored or not files_of(self._run, model, dataset).results.exists()
        ]
        if checkpoint.status == "waiting":
            checkpoint.status = "failed" if unscored else "scored"
            checkpoint.note = f"{unscored[0]} got no score" if unscored else ""
        self._say(f"{checkpoint.name}: {checkpoint.status}")

    def _config(self, model: Any, datasets: list[Any], **sections: Any) -> Any:
        whole = {"models": [model], "datasets": datasets, "work_dir": str(self._folder)}
        return Config(whole | sections, format_python_code=False)

    def _task_config(self, model: Any) -> Any:
        return self._config(model, [self._datasets])
