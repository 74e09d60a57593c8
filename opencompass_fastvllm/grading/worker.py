"""Runs symbolic comparisons in a subprocess, which the kernel ends if one takes too long.

A signal handler would not work: it runs only in the main thread, and libraries can swallow it.
"""

import atexit
import contextlib
import importlib.util
import json
import logging
import os
import signal
import subprocess
import sys
import threading
from typing import Any

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.grading.errors import Ungradable

# This is CPU time, so that a busy machine gives the same grades.
PATIENCE_SECONDS = 5.0


class GraderProcess:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Drop the subprocess and the lock, which after a fork belong to the parent."""
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def call(self, function: str, *arguments: str) -> Any:
        """Call the function of that name in `equivalence`, and return its result."""
        request = json.dumps([function, arguments, PATIENCE_SECONDS]).encode() + b"\n"
        with self._lock:
            reply = b""
            try:
                process = self._running()
                assert process.stdin and process.stdout
                with contextlib.suppress(BrokenPipeError):
                    process.stdin.write(request)
                    process.stdin.flush()
                reply = process.stdout.readline()
                status = 0 if reply else process.wait()
            finally:
                if not reply:  # also when interrupted, or the next row would get this one's reply
                    self.stop()
        if status == -signal.SIGPROF:
            raise Ungradable(f"it is too slow to compare (over {PATIENCE_SECONDS:g} s)")
        if not reply:
            raise Ungradable(f"comparing it ended the grader's process with status {status}")
        result, problem = json.loads(reply)
        if problem:
            raise Ungradable(problem)
        return result

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()

    def _running(self) -> "subprocess.Popen[bytes]":
        if self._process and self._process.poll() is None:
            return self._process
        self.stop()
        self._process = process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            start_new_session=True,  # Ctrl-C is for the parent
        )
        assert process.stdout
        if not process.stdout.readline():
            raise ConfigError("math_verify cannot be loaded. Run `pip install -U math-verify`.")
        return process


def require_library() -> None:
    if importlib.util.find_spec("math_verify") is None:
        raise ConfigError("Comparing maths needs math_verify. Run `pip install math-verify`.")


def _serve() -> None:
    replies, sys.stdout = sys.stdout, sys.stderr
    logging.disable(logging.WARNING)  # math_verify warns that its own time limit is off
    from opencompass_fastvllm.grading import equivalence

    print("ready", file=replies, flush=True)
    for request in sys.stdin:
        function, arguments, seconds = json.loads(request)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            reply = [getattr(equivalence, function)(*arguments), ""]
        except RecursionError:
            reply = [None, "it is nested too deeply"]
        except Exception as error:  # SymPy raises all kinds on odd formulas
            reply = [None, f"comparing it raised {type(error).__name__}"]
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(reply), file=replies, flush=True)


WORKER = GraderProcess()
atexit.register(WORKER.stop)
os.register_at_fork(after_in_child=WORKER.forget)

if __name__ == "__main__":
    _serve()
