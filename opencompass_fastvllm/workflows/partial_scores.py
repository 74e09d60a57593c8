"""Runs a dataset's evaluator on rows that have no results file yet. The run is only read."""

import copy
import json
import logging
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config
from opencompass.utils import get_logger

from opencompass_fastvllm.files import write_json
from opencompass_fastvllm.plugin.eval_task import AnswerEvalTask, WholeOutputEvalTask
from opencompass_fastvllm.results.load_run import SavedWork
from opencompass_fastvllm.results.rows import Row
from opencompass_fastvllm.storage.run_folder import RunFolder
from opencompass_fastvllm.storage.saved_config import KEEP_THINKING_KEY
from opencompass_fastvllm.workflows.config.own_modules import use_own_modules

log = logging.getLogger(__name__)


def score_rows(work: SavedWork, name: str, rows: Sequence[Row], repeats: int) -> Mapping[str, Any]:
    """Return the results that so many whole repeats get, or none if the evaluator fails."""
    get_logger().setLevel(logging.WARNING)
    use_own_modules(dict(work.whole_config))
    dataset = copy.deepcopy(dict(work.datasets[name]))
    dataset.update({key: value for key, value in (("n", repeats), ("k", 1)) if key in dataset})
    task = WholeOutputEvalTask if KEEP_THINKING_KEY in work.whole_config else AnswerEvalTask
    with tempfile.TemporaryDirectory() as scratch:
        files = RunFolder(Path(scratch)).files(work.model["abbr"], name)
        write_json(files.predictions, dict(enumerate(rows)))
        config = {"models": [work.model], "datasets": [[dataset]], "work_dir": scratch}
        try:
            task(Config(config | {"eval": {"runner": {"task": {"dump_details": True}}}})).run()
            return dict(json.loads(files.results.read_bytes()))
        except Exception as error:
            log.warning("%s cannot be scored yet: %s: %s", name, type(error).__name__, error)
            return {}
