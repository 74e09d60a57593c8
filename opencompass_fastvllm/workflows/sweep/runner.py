"""Runs a sweep's tasks side by side, and reports each one as it ends."""

import threading
import traceback
from collections.abc import Iterator, Sequence
from queue import SimpleQueue
from typing import Any

from opencompass.runners import LocalRunner

from opencompass_fastvllm.workflows.run import INFER_TASK


def replicas_for(checkpoints: int, slots: int) -> list[int]:
    """Return each checkpoint's number of replicas.

    It is one, so that no GPU waits for another's longest outputs. The last few share all slots.
    """
    last = checkpoints % slots
    return [1] * (checkpoints - last) + [slots // last + (n < slots % last) for n in range(last)]


def as_they_end(tasks: Sequence[Any], slots: int, debug: bool) -> Iterator[tuple[int, bool]]:
    """Run the tasks, and yield each one's index and whether it succeeded as it ends."""
    if debug:
        yield from ((place, _ran_here(task)) for place, task in enumerate(tasks))
        return
    runner = _Runner(slots)
    threading.Thread(target=runner.launch_all, args=(tasks,), daemon=True).start()
    try:
        for _ in tasks:
            if isinstance(ended := runner.ended.get(), Exception):
                raise ended
            yield ended
    finally:
        runner.stopped = True


def _ran_here(task: Any) -> bool:
    try:
        LocalRunner(INFER_TASK, debug=True).launch([task])
    except Exception:
        traceback.print_exc()
        return False
    return True


class _Runner(LocalRunner):
    def __init__(self, slots: int) -> None:
        super().__init__(INFER_TASK, max_num_workers=slots)
        self.ended: SimpleQueue[tuple[int, bool] | Exception] = SimpleQueue()
        self.stopped = False

    def launch_all(self, tasks: Sequence[Any]) -> None:
        try:
            list(self.launch(tasks))
        except Exception as error:
            self.ended.put(error)

    def _launch(self, task: Any, gpu_ids: Sequence[int], index: int) -> tuple[str, int]:
        if self.stopped:
            return task.name, 1
        name, code = super()._launch(task, gpu_ids, index)
        self.ended.put((index, code == 0))
        return name, code
