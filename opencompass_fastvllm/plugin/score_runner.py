"""Score datasets in this process, since a new one spends over 10 s on imports.

Saved configs name this module.
"""

import sys
import traceback
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from opencompass.registry import TASKS
from opencompass.runners import LocalRunner

from opencompass_fastvllm.errors import FastVLLMError
from opencompass_fastvllm.errors.wording import reword
from opencompass_fastvllm.inference.pools import close_all
from opencompass_fastvllm.replicas.process import logging_to
from opencompass_fastvllm.settings.datasets import judges_of, own_evaluator_of


class ScoreHereRunner(LocalRunner):
    def launch(self, tasks: list[Any]) -> list[tuple[str, int]]:
        close_all()
        statuses, elsewhere = [], []
        for config in tasks:
            task = TASKS.build({"cfg": config, "type": self.task_cfg["type"]})
            judged = any(map(judges_of, task.dataset_cfgs[0]))
            # A judge needs GPUs handed out, or is slow enough to be worth asking in parallel.
            # Ours does both by itself, and loads its weights once for all datasets.
            is_ours = all(map(own_evaluator_of, task.dataset_cfgs[0]))
            if not is_ours and (task.num_gpus or (judged and self.max_num_workers > 1)):
                elsewhere.append(config)
                continue
            try:
                with self._engine_log(task) if is_ours and judged else nullcontext():
                    task.run()
                statuses.append((task.name, 0))
            except Exception as error:
                detail = error if isinstance(error, FastVLLMError) else traceback.format_exc()
                print(reword(str(detail)), file=sys.stderr)
                statuses.append((task.name, 1))
        close_all()
        return statuses + (list(super().launch(elsewhere)) if elsewhere else [])

    def _engine_log(self, task: Any) -> AbstractContextManager[None]:
        """Keep the log of a judge's engine off the terminal, as that of the model's is."""
        if self.debug:
            return nullcontext()
        file = Path(task.get_log_path())
        file.parent.mkdir(parents=True, exist_ok=True)
        return logging_to(file.with_suffix(".out"))
