"""The task that puts all of a model's datasets into one pool."""

import logging
import sys
import threading
import traceback
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from mmengine.config import Config
from opencompass.registry import MODELS, TASKS
from opencompass.tasks import OpenICLInferTask
from opencompass.utils import (
    build_model_from_cfg,
    dataset_abbr_from_cfg,
    model_abbr_from_cfg,
)

from opencompass_fastvllm.errors import FastVLLMError, StorageError
from opencompass_fastvllm.files import allow_open_files, lock
from opencompass_fastvllm.plugin import inferencers, support, watchdog
from opencompass_fastvllm.plugin.config import Work, files_of, is_ours
from opencompass_fastvllm.plugin.model import VLLMFastChat
from opencompass_fastvllm.plugin.placement import situation_of
from opencompass_fastvllm.plugin.resuming import refuse_outdated_results, resume
from opencompass_fastvllm.progress.monitor import Monitor
from opencompass_fastvllm.progress.tally import finished_by_opencompass
from opencompass_fastvllm.resume.plan import Stages
from opencompass_fastvllm.settings.datasets import inferencer_of
from opencompass_fastvllm.settings.layout import START_AT_ONCE, Layout
from opencompass_fastvllm.storage import opencompass_rows
from opencompass_fastvllm.storage.run_folder import RunFolder
from opencompass_fastvllm.storage.saved_config import read_saved_config
from opencompass_fastvllm.tasks.benchmarks import hinted_length

log = logging.getLogger(__name__)


class FastInferTask(OpenICLInferTask):
    """Runs OpenICLInferTask on every dataset at once. Other model classes run unchanged."""

    name_prefix = "FastInfer"

    def get_command(self, cfg_path: str, template: str) -> str:
        if not self._is_ours():
            return str(super().get_command(cfg_path, template))
        command = f"{sys.executable} -m {__package__}.task_main {cfg_path}"
        layout = Layout(**self.model_cfgs[0].get("_layout", {}))
        if layout.gpus_each is not None and not layout.ray_address:
            command += (
                f" {layout.replicas} {layout.gpus_each} {layout.per_gpu} {layout.beside_others:d}"
            )
            if self._can_start_from_its_config():
                command += f" {START_AT_ONCE}"
        return template.format(task_cmd=command)

    def _can_start_from_its_config(self) -> bool:
        if len(self.model_cfgs) > 1:
            return False
        self.model_cfg, datasets = self.model_cfgs[0], self.dataset_cfgs[0]
        kind = self.model_cfg["type"]
        # A subclass may change the engine's arguments, and scoring does.
        exactly_ours = (MODELS.get(kind) if isinstance(kind, str) else kind) is VLLMFastChat
        return exactly_ours and not support.any_scores(datasets) and self._starts_early(datasets)

    def _starts_early(self, datasets: list[Any]) -> bool:
        """Return whether to start the engines before any prompt is made.

        A single dataset is waited for, so that its first prompt can size the engine.
        """
        left = [self._output(dataset) for dataset in datasets if not self._output(dataset).exists()]
        if len(left) < 2 or self.dump_only_message_path:
            return False
        return opencompass_rows.nothing_to_resume(situation_of(left[0]).placement)

    def run(self, cur_model: Any = None, cur_model_abbr: str | None = None) -> None:
        if not self._is_ours():
            super().run(cur_model, cur_model_abbr)
            return
        self.model = None  # LocalRunner reads it under --debug
        for model_cfg, datasets in zip(self.model_cfgs, self.dataset_cfgs, strict=True):
            self.model_cfg = model_cfg
            work = [Work(model_cfg, list(datasets))]
            resume(work, self._run, Stages(infer=True, score=False))
            if not all(self._output(dataset).exists() for dataset in datasets):
                self._say_which_model()
                self.model = build_model_from_cfg(self.model_cfg)
                with self._turn_on_the_cluster():
                    self._run_pooled(self.model, datasets)
                refuse_outdated_results(work, self._run)

    def _say_which_model(self) -> None:
        """Name the model if the command has several, since the progress lines do not."""
        for file in self._run.configs()[-1:]:
            if len(read_saved_config(file).get("models", ())) > 1:
                abbr = model_abbr_from_cfg(self.model_cfg)
                log.info("Generating with %s.", abbr, extra={"relayed": True})

    def _turn_on_the_cluster(self) -> AbstractContextManager[object]:
        """Make tasks on Ray take turns. They ask for no GPUs, so the runner starts them all."""
        if not self.model_cfg.get("_layout", {}).get("ray_address"):
            return nullcontext()
        watchdog.follow(self._run)
        return lock(self._run.path / f".ray-{watchdog.own_invocation(self._run)}.lock", wait=True)

    @property
    def _run(self) -> RunFolder:
        return RunFolder(Path(self.work_dir).absolute())

    def _is_ours(self) -> bool:
        return all(map(is_ours, self.model_cfgs))

    def _output(self, dataset: Any) -> Path:
        return files_of(self._run, self.model_cfg, dataset).predictions

    def _run_pooled(self, model: VLLMFastChat, datasets: list[Any]) -> None:
        left = [dataset for dataset in datasets if not self._output(dataset).exists()]
        placement = situation_of(self._output(left[0])).placement
        monitor = inferencers.watch(model.chat_model, placement)
        failures: dict[str, Exception] = {}
        threads = []
        allow_open_files()  # each dataset holds two open
        with watchdog.unwinding_on_sigterm(), monitor.held():
            for dataset in datasets:
                if tally := finished_by_opencompass(
                    dataset_abbr_from_cfg(dataset), self._output(dataset)
                ):
                    monitor.note(tally)
            try:
                if self._starts_early(datasets):
                    model.chat_model.pool.opened.warm_up()
                for dataset in sorted(left, key=_longest_first):
                    threads.append(self._begin(model, dataset, monitor, failures))
                for thread in threads:
                    thread.join()
            except BaseException:
                model.close()  # saves the traces, and so lets the threads end
                for thread in threads:
                    thread.join(timeout=1)
                raise
        if "_layout" in self.model_cfg:  # no later task has this model, and a judge may be next
            model.close()
        if failures:
            causes = "\n".join(f"{name}: {error}" for name, error in failures.items())
            raise FastVLLMError(
                f"{len(failures)} of {len(left)} datasets failed. All finished work is saved; "
                f"fix the cause and run again with -r.\n{causes}"
            ) from next(iter(failures.values()))

    def _begin(
        self, model: VLLMFastChat, dataset: Any, monitor: Monitor, failures: dict[str, Exception]
    ) -> threading.Thread:
        """Start the dataset's thread, and return once its prompts are made.

        Loaders and retrievers share global random state, so only one may work at a time.
        """
        name = dataset_abbr_from_cfg(dataset)
        one = Config(
            {**dict(self.cfg.items()), "models": [self.model_cfg], "datasets": [[dataset]]}
        )
        prepared = threading.Event()

        def work() -> None:
            try:
                view = model.announcing(prepared.set)
                OpenICLInferTask(one).run(view, model_abbr_from_cfg(self.model_cfg))
            except Exception as error:
                failures[name] = error
                if not isinstance(error, FastVLLMError):
                    traceback.print_exc()
                if not isinstance(error, StorageError):  # the report may be another run's
                    monitor.note_failure(name, error)
            finally:
                prepared.set()

        thread = threading.Thread(target=work, name=name, daemon=True)
        thread.start()
        prepared.wait()
        return thread


def _longest_first(dataset: Any) -> int:
    output_limit = inferencer_of(dataset).get("max_out_len")
    return -hinted_length(dataset_abbr_from_cfg(dataset), output_limit)


TASKS.register_module(module=FastInferTask)
