"""Where a dataset sits in its run, which OpenCompass does not tell a model or an inferencer."""

import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opencompass.tasks.base import BaseTask
from opencompass.utils import model_abbr_from_cfg

LAST_RANGE = re.compile(r"\[(\d+):(\d+)\]$")
ABBR = re.compile(r"""\babbr=\s*['"](.*?)['"]""")


@dataclass(frozen=True)
class Placement:
    predictions: Path
    run_dir: Path | None
    folder: Path  # for the journal and the report
    model_abbr: str
    # Stock partitioners rename a shard and renumber its rows. These two undo that.
    dataset: str
    first_row: int | None
    model_cap: int | None
    is_judge: bool = False

    @property
    def name(self) -> str:
        return self.dataset[: self.dataset.rfind("/") + 1] + self.predictions.stem


def calling_task() -> Any:
    """The task further up this thread's stack.

    It cannot be hooked: it is running, often as `__main__`, before this package is imported.
    """
    frame = inspect.currentframe()
    while frame:
        if frame.f_code.co_varnames[:1] == ("self",):
            owner = frame.f_locals.get("self")
            if isinstance(owner, BaseTask):
                return owner
        frame = frame.f_back
    return None


def work_to_infer() -> tuple[Any, list[Any]]:
    """The calling task's model config, and its datasets."""
    task = calling_task()
    if task is None or task.output_subdir != "predictions":  # a judge runs none of them
        return {}, []
    return task.model_cfgs[0], [dataset for datasets in task.dataset_cfgs for dataset in datasets]


def place(predictions: Path, task: Any) -> Placement:
    predictions = predictions.absolute()
    out_dir = predictions.parent
    run_dir = Path(task.work_dir).absolute() if task else out_dir.parent.parent
    parts = out_dir.relative_to(run_dir).parts if out_dir.is_relative_to(run_dir) else ()
    name = predictions.stem
    if len(parts) < 2 or parts[0] not in ("predictions", "results"):
        return Placement(predictions, None, out_dir / "fastvllm", out_dir.name, name, None, None)

    abbr = "/".join(parts[1:])
    # Either abbr may hold a slash, and only the task knows where the model's ends.
    known = model_abbr_from_cfg(task.model_cfg) if hasattr(task, "model_cfg") else abbr
    if abbr.startswith(f"{known}/"):
        abbr, name = known, f"{abbr.removeprefix(f'{known}/')}/{name}"
    folder = run_dir / "fastvllm" / abbr
    if parts[0] == "results":
        return Placement(predictions, run_dir, folder / "judge", abbr, name, None, None, True)
    test_range = getattr(task, "dataset_cfg", {}).get("reader_cfg", {}).get("test_range")
    dataset, first_row = unshard(name, test_range, run_dir)
    model_cap = getattr(task, "model_cfg", {}).get("max_out_len")
    return Placement(predictions, run_dir, folder, abbr, dataset, first_row, model_cap)


def unshard(name: str, test_range: object, run_dir: Path) -> tuple[str, int | None]:
    """Shard k of `data` is named `data_k`, and its range ends in `[k * step:(k + 1) * step]`."""
    dataset, _, part = name.rpartition("_")
    bounds = LAST_RANGE.search(str(test_range))
    if not (bounds and part.isdecimal()):
        return name, None
    start, end = int(bounds[1]), int(bounds[2])
    if start != int(part) * (end - start):
        return name, None
    # A user's own `aime_0` with `[0:30]` looks the same, but is named in the run's config.
    return (name, None) if name in configured_abbrs(run_dir) else (dataset, start)


def configured_abbrs(run_dir: Path | None) -> Iterator[str]:
    """A task is given only its own datasets, but the run's saved configs name them all."""
    for config in (run_dir / "configs").glob("*.py") if run_dir else ():
        yield from ABBR.findall(config.read_text(errors="replace"))
