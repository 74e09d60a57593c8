"""A process tree that cannot outlive its owner, and whose errors are remembered."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Mapping, Sequence

from opencompass_fastvllm.files import close_in_forks
from opencompass_fastvllm.replicas.faults import Fault, classify

# The owner holds the other end of standard input, so `read` returns however the owner ends.
REAPER = 'read _; kill -s KILL -- "-$0" 2>/dev/null'
EXCEPTION_LINE = re.compile(r"(?:^|[\s\])])((?:\w+\.)*\w*(?:Error|Exception)(?::\s.*|$))")


class GuardedProcess:
    def __init__(self, command: Sequence[str], env: Mapping[str, str], pass_fd: int) -> None:
        # A session of its own keeps Ctrl-C away from the engine, and gives one group to kill.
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
            ["/bin/sh", "-c", REAPER, str(self._process.pid)],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._reaper.stdin is not None
        close_in_forks(self._reaper.stdin)
        self._exceptions: deque[str] = deque(maxlen=3)
        self._out_of_memory: list[str] = []  # one rank's is buried under the errors of the rest
        self._relay = threading.Thread(target=self._relay_output, daemon=True)
        self._relay.start()
        self._stopping = threading.Lock()

    def _relay_output(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as output:
            for raw in output:
                line = raw.decode(errors="replace")
                found = EXCEPTION_LINE.search(line)
                if found and found[1] not in self._exceptions:
                    self._exceptions.append(found[1])
                    if classify(found[1]) is Fault.OUT_OF_MEMORY:
                        self._out_of_memory = [found[1]]
                with contextlib.suppress(OSError, ValueError):  # a full or closed log
                    print(line, end="", file=sys.stderr, flush=True)

    def forget_exceptions(self) -> None:
        """Drop what was logged so far: the process survived it."""
        self._exceptions.clear()
        self._out_of_memory = []

    def stop(self, grace_seconds: float) -> None:
        """Let the leader exit by itself for a moment, then kill whatever is left of the tree."""
        with self._stopping:
            if self._reaper.returncode is not None:
                return
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(grace_seconds)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._reaper.kill()
            self._reaper.communicate()
            self._process.wait()
            self._relay.join(timeout=2)

    def explain(self, reported: str | None) -> str:
        """Why it ended. vLLM's own exception often only says to look at its children's log."""
        lines = dict.fromkeys([*self._out_of_memory, *self._exceptions])
        causes = [line for line in lines if not (reported and line in reported)]
        code = self._process.returncode
        if reported:
            causes.append(reported)
        elif code == -signal.SIGKILL:
            causes.append("its process got SIGKILL, which often means that host memory ran out")
        elif code < 0:
            causes.append(f"its process got {signal.Signals(-code).name}")
        else:
            causes.append(f"its process exited with code {code}")
        return "\n".join(causes)
