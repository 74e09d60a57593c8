"""The process that owns one engine and serves it over an inherited socket."""

import importlib
import os
import pkgutil
import sys
import threading
import time
import traceback
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from opencompass_fastvllm.errors import EngineError
from opencompass_fastvllm.replicas.bundler import Bundler
from opencompass_fastvllm.replicas.faults import Fault, classify
from opencompass_fastvllm.replicas.imports import without_collecting
from opencompass_fastvllm.replicas.protocol import (
    Died,
    ProbeReply,
    Refused,
    Rejected,
    Request,
    Sized,
)
from opencompass_fastvllm.settings.engine import EngineSpec
from opencompass_fastvllm.settings.extensions import ours_among

if TYPE_CHECKING:
    from opencompass_fastvllm.engine.driver import Engine, Prepared

MEASURE_SECONDS = 10
# The pool can end a run by cancelling its last sample, and then reports the figures that it has.
# So they are also sent whenever the count of steps has grown by this factor.
MEASURE_GROWTH = 1.25


class Worker:
    def __init__(self, engine: "Engine", connection: Connection) -> None:
        self._engine = engine
        self._connection = connection
        self._context_length = engine.describe().context_length
        self._inbox: SimpleQueue[tuple[str, Any]] = SimpleQueue()
        self._bundler = Bundler(connection.send)
        # The pool bounds how many images wait here.
        self._preparers = ThreadPoolExecutor(engine.image_threads)
        self._preparing: dict[int, Future[Prepared]] = {}
        self._measured_at = 0.0
        self._steps = self._measured_steps = 0

    def serve(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        while True:
            while not (self._engine.busy and self._inbox.empty()):
                command, argument = self._inbox.get()
                if command == "exit":
                    self._preparers.shutdown(wait=False, cancel_futures=True)
                    return
                getattr(self, f"_{command}")(argument)
            chunks, scores = self._engine.step()
            for score in scores:
                self._connection.send(score)
            if self._engine.extended:  # before the chunks, as the last may end the run
                self._measure()
            self._bundler.add(chunks)

    def _measure(self) -> None:
        self._steps += 1
        is_due = self._steps >= MEASURE_GROWTH * self._measured_steps
        is_due |= time.monotonic() - self._measured_at > MEASURE_SECONDS
        if is_due or not self._engine.busy:
            self._connection.send(self._engine.measure())
            self._measured_at, self._measured_steps = time.monotonic(), self._steps

    def _listen(self) -> None:
        try:
            while True:
                self._inbox.put(self._connection.recv())
        except (EOFError, OSError):
            self._inbox.put(("exit", None))

    def _submit(self, requests: list[Request]) -> None:
        for request in requests:
            if request.media:
                self._prepare_in_thread(request)
            else:
                self._add(request, None)

    def _prepare_in_thread(self, request: Request) -> None:
        future = self._preparing[request.id] = self._preparers.submit(self._engine.prepare, request)
        future.add_done_callback(lambda _: self._inbox.put(("prepared", request)))

    def _prepared(self, request: Request) -> None:
        future = self._preparing.pop(request.id, None)
        if future is None:  # it was cancelled
            return
        try:
            prepared = future.result()
        except Exception as error:  # an image processor may also raise AssertionError
            if classify(error) is Fault.TOO_MANY_IMAGES:
                self._connection.send(Refused(request.id, str(error)))
            else:
                self._connection.send(Rejected(request.id, "bad_input", str(error) or repr(error)))
            return
        self._connection.send(Sized(request.id, prepared.length - len(request.tokens)))
        if prepared.length < self._context_length:  # otherwise the pool ends it
            self._add(request, prepared)

    def _add(self, request: Request, prepared: "Prepared | None") -> None:
        try:
            self._engine.add(request, prepared or self._engine.prepare(request))
        except self._engine.refusals as error:
            if request.media and classify(error) is Fault.IMAGE_TOO_LARGE:
                self._connection.send(Rejected(request.id, "bad_input", str(error)))
            else:
                self._connection.send(Refused(request.id, str(error)))

    def _cancel(self, ids: list[int]) -> None:
        self._engine.cancel(ids)
        for request_id in ids:
            if future := self._preparing.pop(request_id, None):
                future.cancel()

    def _call(self, call: tuple[str, tuple[Any, ...]]) -> None:
        function, arguments = call
        self._connection.send(ProbeReply(pkgutil.resolve_name(function)(self._engine, *arguments)))


def start_engine(spec: EngineSpec, connection: Connection) -> "Engine":
    """Start an engine. One that uses our kernels must pass its self-test."""
    from opencompass_fastvllm.engine import self_test
    from opencompass_fastvllm.engine.driver import Engine

    if not (spec.needs_self_test and (ours := ours_among(spec.kwargs))):
        return Engine(spec)
    result = self_test.remembered(spec)
    if not (result and result.problem):  # after a cached failure, do not load the weights
        engine = Engine(spec)
        result = result or self_test.run(engine)
    connection.send(result)
    if result.problem:
        raise EngineError(
            f"The self-test of {', '.join(sorted(ours))} failed: {result.problem}. If you set "
            "these in model_kwargs, remove them. `fastvllm check MODEL` tells more. To test again "
            f"within a day, delete {self_test.result_file(spec)}."
        )
    return engine


def main(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    # vLLM forks its engine core, whose copy of the socket would hide this process's death.
    os.register_at_fork(after_in_child=connection.close)
    try:
        sys.path[:] = connection.recv()
        with without_collecting():
            importlib.import_module(f"{__package__}.driver")
        sys.path[:], variables = connection.recv()  # the spec may hold the user's own classes
        os.environ.update(variables)
        engine = start_engine(connection.recv(), connection)
        connection.send(engine.describe())
        Worker(engine, connection).serve()
    except (EOFError, ConnectionError) as error:
        sys.exit(f"{type(error).__name__}: {error}")
    except Exception as error:
        traceback.print_exc()
        connection.send(Died(f"{type(error).__name__}: {error}"))
        sys.exit(1)


if __name__ == "__main__":
    main(int(sys.argv[1]))
