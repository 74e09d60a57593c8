"""Makes one task for each model, with all its datasets and all its replicas."""

import copy
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

from mmengine.config import Config
from opencompass.partitioners import NumWorkerPartitioner
from opencompass.partitioners.base import BasePartitioner
from opencompass.registry import PARTITIONERS, RUNNERS, TASKS
from opencompass.runners import LocalRunner
from opencompass.utils import get_infer_output_path, model_abbr_from_cfg

from opencompass_fastvllm.errors import ConfigError, reject_unknown
from opencompass_fastvllm.inference.machines import best_tensor_parallel
from opencompass_fastvllm.plugin.config import Work, is_a, is_ours, scores_answers_only
from opencompass_fastvllm.plugin.preflight import check_before_running
from opencompass_fastvllm.plugin.resuming import resume
from opencompass_fastvllm.plugin.task import FastInferTask
from opencompass_fastvllm.progress import terminal
from opencompass_fastvllm.replicas import devices
from opencompass_fastvllm.resume.plan import Stages
from opencompass_fastvllm.settings.layout import Layout
from opencompass_fastvllm.settings.model import ModelSettings
from opencompass_fastvllm.settings.values import Positive, require
from opencompass_fastvllm.storage.run_folder import RunFolder

OPTIONS = ("num_worker", "replicas_per_gpu", "ray_address", "preflight", "keep_keys")


class DataParallelPartitioner(BasePartitioner):
    """Spreads each `VLLMFastChat` model over replicas that share one queue of samples.

    Other models are cut into `num_worker` shards, as by `NumWorkerPartitioner`.

    Args:
        num_worker: The number of replicas, or 'auto' for as many as the visible GPUs hold.
        replicas_per_gpu: How many replicas share each GPU, or each tensor-parallel group.
        ray_address: Put the replicas on the Ray cluster at this address, or at 'auto'.
        preflight: Check first that the run can reach a score, as `fastvllm run` does.
    """

    def __init__(
        self,
        out_dir: str,
        num_worker: int | Literal["auto"] = "auto",
        replicas_per_gpu: int = 1,
        ray_address: str | None = None,
        preflight: bool = False,
        keep_keys: list[str] | None = None,
        **unknown: Any,
    ) -> None:
        reject_unknown(unknown, OPTIONS, "The partitioner")
        super().__init__(out_dir=out_dir, keep_keys=keep_keys)
        self.num_worker = require("num_worker", num_worker, Positive | Literal["auto"])
        self.replicas_per_gpu = require("replicas_per_gpu", replicas_per_gpu, Positive)
        self.ray_address = require("ray_address", ray_address, str | None)
        self.preflight = require("preflight", preflight, bool)
        if ray_address and replicas_per_gpu > 1:
            raise ConfigError("On Ray each replica has GPUs of its own. Remove replicas_per_gpu.")
        self._runs_here, self._pooled, self._answers_only = True, False, False

    def __call__(self, cfg: Any) -> list[Any]:
        runner = cfg.get("infer", {}).get("runner", {})
        self._runs_here = not runner or is_a(runner, RUNNERS, LocalRunner)
        self._pooled = is_a(runner.get("task", {}), TASKS, FastInferTask)
        self._answers_only = scores_answers_only(cfg)
        if runner and self._runs_here and not runner.get("debug"):
            devices.number_visible_gpus()
        return list(super().__call__(cfg))

    def partition(
        self,
        model_dataset_combinations: list[Any],
        work_dir: str,
        out_dir: str,
        add_cfg: dict[str, Any] | None = None,
    ) -> list[Any]:
        models: dict[str, Any] = {}
        outputs: dict[str, dict[str, Any]] = {}
        for combination in model_dataset_combinations:
            for model in combination["models"]:
                abbr = model_abbr_from_cfg(model)
                _claim(models, abbr, model, "models")
                for dataset in combination["datasets"]:
                    path = get_infer_output_path(model, dataset, out_dir)
                    _claim(outputs.setdefault(abbr, {}), path, dataset, "datasets")

        work = [
            Work(models[abbr], list(datasets.values()), self._answers_only)
            for abbr, datasets in outputs.items()
        ]
        terminal.forward_logs_to(self.logger)
        run = RunFolder(Path(work_dir))
        # OpenCompass does not pass --dry-run on, and argparse also accepts its prefixes.
        dry_run = any(word.startswith("--dr") and "--dry-run".startswith(word) for word in sys.argv)
        resume(work, run, Stages(infer=True, score=self._answers_only), dry_run)
        if self.preflight:
            check_before_running(work, run)

        tasks, extra = [], add_cfg or {}
        for abbr, datasets in outputs.items():
            model = models[abbr]
            left = [dataset for path, dataset in datasets.items() if not Path(path).exists()]
            if not left:
                continue
            if is_ours(model):
                # Our task also takes those that are done, to account for them in the report.
                taken = list(datasets.values()) if self._pooled else left
                task = {
                    "models": [self._spread(model, left)],
                    "datasets": [taken],
                    "work_dir": work_dir,
                }
                tasks.append(Config(task | extra))
            else:
                sharding = NumWorkerPartitioner(out_dir, num_worker=self._workers(model, per_gpu=1))
                one = [{"models": [model], "datasets": left}]
                tasks += sharding.partition(one, work_dir, out_dir, extra)
        return tasks

    def _workers(self, model: Any, per_gpu: int) -> int:
        if isinstance(self.num_worker, int):
            return self.num_worker
        if not self._runs_here:
            raise ConfigError(
                "num_worker='auto' counts this machine's GPUs, but the runner sends tasks "
                "elsewhere. Give num_worker a number."
            )
        each = _gpus_each(model)
        return max(1, len(devices.visible_gpus()) // each) * per_gpu if each else 1

    def _spread(self, model: Any, datasets: list[Any]) -> Any:
        settings = ModelSettings.parse(model)
        if settings.chooses_its_layout and (self.ray_address or not self._runs_here):
            raise ConfigError(
                "tensor_parallel_size='auto' sizes for this machine's GPUs, but the replicas "
                "run elsewhere. Give it a number; `fastvllm plan` recommends one."
            )
        model = with_a_layout(model, datasets)
        per_gpu, each = self.replicas_per_gpu, _gpus_each(model)
        if settings.servers:
            layout = Layout()
        elif self.ray_address:  # the task asks the cluster what 'auto' comes to
            count = None if self.num_worker == "auto" else int(self.num_worker)
            layout = Layout(count, each, ray_address=self.ray_address)
        else:
            layout = Layout(self._workers(model, per_gpu), each, per_gpu)
        if self._runs_here:  # LocalRunner would wait for ever
            layout.check(len(devices.visible_gpus()))
        model["run_cfg"] = {**model.get("run_cfg", {}), "num_gpus": layout.gpus}
        model["_layout"] = asdict(layout)
        return model


def with_a_layout(model: Any, datasets: Sequence[Any]) -> Any:
    """Return a copy of the model's config, with a number for tensor_parallel_size='auto'."""
    model, settings = copy.deepcopy(model), ModelSettings.parse(model)
    run_cfg = model.get("run_cfg", {})
    if settings.chooses_its_layout and (settings.servers or run_cfg.get("num_gpus") == 0):
        del model["model_kwargs"]["tensor_parallel_size"]
    elif settings.chooses_its_layout:
        size = best_tensor_parallel(settings, datasets)
        model["model_kwargs"]["tensor_parallel_size"] = size
        model["run_cfg"] = {**run_cfg, "num_gpus": size}
    return model


def _gpus_each(model: Any) -> int:
    return int(model.get("run_cfg", {}).get("num_gpus", 0))


def _claim(claimed: dict[str, Any], key: str, config: Any, kind: str) -> None:
    if claimed.setdefault(key, config) != config:
        raise ConfigError(
            f"Two different {kind} are both called {Path(key).stem!r}, and would write the same "
            "files. Give each its own abbr."
        )


PARTITIONERS.register_module(module=DataParallelPartitioner)
