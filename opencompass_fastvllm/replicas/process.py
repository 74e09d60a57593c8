"""Runs a process tree that cannot outlive its owner, and collects the errors that it logs."""

import contextlib
import re
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import psutil

from opencompass_fastvllm import credentials
from opencompass_fastvllm.files import close_in_forks
from opencompass_fastvllm.replicas import reaper
from opencompass_fastvllm.replicas.faults import RANK_FAILED, ROOT_CAUSES, classify

# Time for a failed rank to log its traceback.
TRACEBACK_SECONDS = 2
# Run by path: a new process may not be able to import this package, and the script's folder must
# stay off sys.path.
REAPER = f"import runpy; runpy.run_path({reaper.__file__!r}, run_name='__main__')"
EXCEPTION_LINE = re.compile(r"(?:^|[\s\])])((?:\w+\.)*\w*(?:Error|Exception)(?::\s.*|$))")

_log_files: list[Path] = []


@contextlib.contextmanager
def logging_to(file: Path) -> Iterator[None]:
    """Send the output of the processes that start within the block to a file, not to stderr."""
    _log_files.append(file)
    try:
        yield
    finally:
        _log_files.remove(file)


class GuardedProcess:
    def __init__(self, command: Sequence[str], env: Mapping[str, str], pass_fd: int) -> None:
        # A new session keeps Ctrl-C away from the engine, and gives one process group to kill.
        self._process = subprocess.Popen(
            command,
            env=env,
            pass_fds=[pass_fd],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._reaper = subprocess.Popen(
            [sys.executable, "-c", REAPER, str(self._process.pid)],
            stdin=subprocess.PIPE,
            cwd="/",
            start_new_session=True,
        )
        assert self._reaper.stdin is not None
        close_in_forks(self._reaper.stdin)
        self._exceptions: deque[str] = deque(maxlen=3)
        self._root_cause: list[str] = []  # kept separately, or other ranks' errors would evict it
        self._has_started = self._a_rank_failed = False
        self._killed_for = ""
        self._files: set[str] = set()
        self._stopping = threading.Lock()
        self._log_file = _log_files[-1] if _log_files else None
        self._relay = threading.Thread(target=self._relay_output, daemon=True)
        self._relay.start()

    def _relay_output(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as output:
            for raw in output:
                line = raw.decode(errors="replace")
                found = EXCEPTION_LINE.search(line)
                if found and found[1] not in self._exceptions:
                    self._exceptions.append(found[1])
                    if classify(found[1]) in ROOT_CAUSES:
                        self._root_cause = [found[1]]
                self._a_rank_failed |= RANK_FAILED in line
                is_fatal = self._a_rank_failed and (self._has_started or self._root_cause)
                if is_fatal and not self._killed_for:
                    self._killed_for = "one of its ranks failed"
                    threading.Timer(TRACEBACK_SECONDS, self.stop, [0]).start()
                with contextlib.suppress(OSError, ValueError):  # a full or closed log
                    self._show(line)

    def _show(self, line: str) -> None:
        if self._log_file:
            with self._log_file.open("a", encoding="utf-8") as file:
                file.write(credentials.scrubbed(line))
        else:
            print(line, end="", file=sys.stderr, flush=True)

    def wait(self) -> None:
        self._process.wait()

    def kill(self, reason: str) -> None:
        self._killed_for = reason
        self.stop(0)

    def members(self) -> list[psutil.Process]:
        return reaper.members(self._process.pid)

    def note_start(self) -> None:
        """Record a successful start, and forget the errors logged so far, which were not fatal."""
        self._has_started, self._a_rank_failed = True, False
        self._files = reaper.untracked_files(self._process.pid)
        self._exceptions.clear()
        self._root_cause = []

    def stop(self, grace_seconds: float) -> None:
        """Give the main process `grace_seconds` to exit, then kill the rest of the tree."""
        with self._stopping:
            if self._reaper.returncode is not None:
                return
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(grace_seconds)
            reaper.end(self._process.pid, self._files)
            self._reaper.kill()
            self._reaper.communicate()
            self._process.wait()
            self._relay.join(timeout=2)

    def explain(self, reported: str | None) -> str:
        """Return why the process ended.

        This includes errors from its log, because vLLM's own exception often only refers to that
        log.
        """
        lines = dict.fromkeys([*self._root_cause, *self._exceptions])
        causes = [line for line in lines if not (reported and line in reported)]
        code = self._process.returncode
        if reported or self._killed_for:
            causes.append(reported or self._killed_for)
        elif code == -signal.SIGKILL:
            causes.append("its process got SIGKILL, which often means that host memory ran out")
        elif code < 0:
            causes.append(f"its process got {signal.Signals(-code).name}")
        else:
            causes.append(f"its process exited with code {code}")
        return "\n".join(causes)
