"""A command's own heartbeat, which goes on while no task is generating."""

from collections.abc import Callable
from functools import partial

from opencompass_fastvllm.plugin.watchdog import own_invocation
from opencompass_fastvllm.progress.heartbeat import HeartbeatWriter
from opencompass_fastvllm.storage.run_folder import RunFolder


class CommandHeartbeat:
    """Beats from `start` to the end of the block, and then records how the block ended."""

    def __init__(self, has_failed: Callable[[], bool]) -> None:
        self._has_failed = has_failed
        self._writer: HeartbeatWriter | None = None

    def start(self, run: RunFolder) -> None:
        self._writer = HeartbeatWriter(run, partial(own_invocation, run))

    def __enter__(self) -> "CommandHeartbeat":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not self._writer:
            return
        if error and not isinstance(error, Exception):  # Ctrl-C or SIGTERM
            self._writer.close("stopped")
        else:
            self._writer.close("failed" if error or self._has_failed() else "finished")
