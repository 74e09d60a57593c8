"""Chooses a sweep's folder, so that another glob or config never writes over its table."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from opencompass_fastvllm.files import lock, write_failure, write_text
from opencompass_fastvllm.storage.run_folder import RunFolder
from opencompass_fastvllm.storage.saved_config import saved_config
from opencompass_fastvllm.workflows.sweep.finding import split_glob

SWEEPS = Path("outputs/sweeps")


@contextmanager
def claim_folder(
    pattern: str, limit: int | None, continues: Callable[[RunFolder], bool]
) -> Iterator[Path]:
    """Lock and yield the folder of an earlier sweep of this glob that `continues`, or a new one."""
    name, wildcards = split_glob(pattern)
    name += f"-limit-{limit}" if limit else ""
    for number in count(1):
        run = RunFolder(SWEEPS / (f"{name}_{number}" if number > 1 else name))
        try:
            run.path.mkdir(parents=True, exist_ok=True)
            held = lock(run.path / ".sweep.lock")
        except BlockingIOError:  # another sweep is working there
            continue
        except OSError as error:
            raise write_failure(run.path, error) from error
        with held:
            if _has_glob(run, wildcards) and continues(run):
                write_text(run.sweep_glob, wildcards)
                yield run.path
                return


def _has_glob(run: RunFolder, wildcards: str) -> bool:
    if run.sweep_glob.exists():
        return run.sweep_glob.read_text(encoding="utf-8") == wildcards
    # Earlier releases did not record the glob, but their last config names every checkpoint.
    configs = (saved_config(run, invocation) for invocation in run.invocations()[-1:])
    models = (model for config in configs for model in config.get("models", ()))
    return all(
        any(Path(model.get(key) or "/").match(wildcards) for key in ("path", "lora_path"))
        for model in models
    )
