"""A replica on this machine: a worker process that is reached through a socket."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection
from queue import SimpleQueue

from opencompass_fastvllm.replicas.launch import take_worker, worker_environment
from opencompass_fastvllm.replicas.process import GuardedProcess
from opencompass_fastvllm.replicas.protocol import Died, Event, Ready, Request
from opencompass_fastvllm.replicas.start_watch import watch_start
from opencompass_fastvllm.settings.engine import EngineSpec

EXIT_GRACE_SECONDS = 4


class LocalReplica:
    def __init__(self, spec: EngineSpec, env: Mapping[str, str]) -> None:
        self._spec = spec
        self._env = env
        self._outbox: SimpleQueue[object] = SimpleQueue()
        self._process: GuardedProcess | None = None
        self._ready = False
        self._startup_ended = threading.Event()

    def start(self, emit: Callable[[Event], None]) -> None:
        self._process, receiver, launched_with = take_worker(self._env)
        changed_env = dict(worker_environment(self._env).items() - launched_with.items())
        self._outbox.put((sys.path, changed_env))
        self._outbox.put(self._spec)
        # Each thread owns a descriptor, so neither can close the other's.
        sender = Connection(os.dup(receiver.fileno()))
        threading.Thread(target=self._send, args=(sender, emit), daemon=True).start()
        threading.Thread(target=self._receive, args=(receiver, emit), daemon=True).start()
        watched = self._process, self._spec, self._startup_ended
        threading.Thread(target=watch_start, args=watched, daemon=True).start()

    def submit(self, requests: Sequence[Request]) -> None:
        self._outbox.put(("submit", requests))

    def cancel(self, ids: Sequence[int]) -> None:
        self._outbox.put(("cancel", ids))

    def call(self, function: str, *arguments: object) -> None:
        """Run `function(engine, *arguments)` in the idle worker, which emits a `ProbeReply`."""
        self._outbox.put(("call", (function, arguments)))

    def close(self) -> None:
        self._outbox.put(("exit", None))
        self._outbox.put(None)
        if self._process:
            self._process.stop(EXIT_GRACE_SECONDS if self._ready else 0)

    def _send(self, connection: Connection, emit: Callable[[Event], None]) -> None:
        with connection:
            try:
                while (message := self._outbox.get()) is not None:
                    connection.send(message)
            except OSError:
                pass  # the worker has exited, and _receive reports why
            except Exception as error:
                emit(Died(f"a setting cannot be pickled for the engine's process: {error}"))

    def _receive(self, connection: Connection, emit: Callable[[Event], None]) -> None:
        assert self._process is not None
        reported = None
        with connection, contextlib.suppress(EOFError, OSError):
            while not isinstance(event := connection.recv(), Died):
                if isinstance(event, Ready):
                    self._ready = True
                    self._startup_ended.set()
                    self._process.note_start()
                emit(event)
            reported = event.cause
        self._startup_ended.set()
        self._process.stop(grace_seconds=1)
        emit(Died(self._process.explain(reported)))
