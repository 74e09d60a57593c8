"""Starts the scorer's process, and starts it again after a row that it hangs or crashes on."""

import socket
import sys
from multiprocessing.connection import Connection
from typing import NamedTuple

from opencompass_fastvllm import credentials
from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.plugin.scorer import worker
from opencompass_fastvllm.replicas.launch import worker_environment
from opencompass_fastvllm.replicas.process import GuardedProcess
from opencompass_fastvllm.settings.scorers import split_scorer

LOADING_SECONDS = 300  # it may load a model of its own


class Reward(NamedTuple):
    value: bool | float | None
    problem: str | None  # why there is no value


class ScorerProcess:
    def __init__(self, scorer: str, seconds: float) -> None:
        self._file, self._name = split_scorer(scorer)
        self._seconds = seconds
        self._running: tuple[GuardedProcess, Connection] | None = None

    def score(self, given: worker.ScorerInput) -> Reward:
        if not self._running:
            self._start()
        return self._reply_to(tuple(given), self._seconds)

    def close(self) -> None:
        if self._running:
            (process, connection), self._running = self._running, None
            process.stop(grace_seconds=0)
            connection.close()

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        ours.setblocking(True)
        with theirs:
            words = [str(theirs.fileno()), str(self._file), self._name]
            command = [sys.executable, "-m", worker.__name__, *words]
            process = GuardedProcess(command, worker_environment({}), theirs.fileno())
        self._running = process, Connection(ours.detach())
        if problem := self._reply_to(None, LOADING_SECONDS).problem:
            self.close()
            raise ConfigError(f"The scorer's file {self._file} does not load: {problem}.")

    def _reply_to(self, message: object, seconds: float) -> Reward:
        assert self._running
        connection = self._running[1]
        try:
            if message:
                connection.send(message)
            if connection.poll(seconds):
                value, problem = connection.recv()
                return Reward(value, problem and credentials.scrubbed(problem))
            problem = f"it did not return within {seconds:g} s"
        except (EOFError, OSError):
            problem = "its process crashed"
        self.close()
        return Reward(None, problem)
