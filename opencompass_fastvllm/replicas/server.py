"""A replica backed by a running `vllm serve`, which may have several engines behind it."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Any

import aiohttp
import msgspec

from opencompass_fastvllm.errors import ConfigError, EngineError
from opencompass_fastvllm.files import allow_open_files
from opencompass_fastvllm.prompts.images import BadImage
from opencompass_fastvllm.replicas import server_api, server_probe
from opencompass_fastvllm.replicas.bundler import FLUSH_SECONDS, Bundler
from opencompass_fastvllm.replicas.faults import Fault, classify
from opencompass_fastvllm.replicas.protocol import (
    Died,
    Event,
    Interrupted,
    Ready,
    Refused,
    Rejected,
    Request,
    Resized,
    Scored,
    Sized,
)
from opencompass_fastvllm.replicas.server_api import Load, Served
from opencompass_fastvllm.settings.engine import EngineSpec
from opencompass_fastvllm.traces.outcome import ENDINGS, Ending

RECONNECT_SECONDS = 600.0
MAX_FAILED_ROUNDS = 10
LOAD_SECONDS = 0.5
INITIAL_SEQUENCES = 64
MIN_SEQUENCES = 8  # for each engine
MAX_SEQUENCES = 4096
REFUSALS = (400, 413, 422)


class RetryableError(Exception):
    """A request failed, but may succeed if it is sent again."""

    def __init__(self, cause: str, status: int = 0) -> None:
        super().__init__(server_api.redacted(cause))
        self.status = status


def next_size(size: int, in_flight: int, load: Load) -> int:
    """Return the next concurrency: double it until the server queues, then match what runs."""
    if load.waiting > load.engines:
        return max(load.running, MIN_SEQUENCES * load.engines)
    return 2 * size if load.running >= size and in_flight >= size else size


class ServerReplica:
    def __init__(self, url: str, spec: EngineSpec, served: Served, context_length: int) -> None:
        self._url, self._spec, self._served, self._context_length = (
            url,
            spec,
            served,
            context_length,
        )
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._ended = asyncio.Event()
        self._verifying = asyncio.Lock()
        # Whether the server is known to serve our model. Cleared when no stream is open, because
        # the server could then be replaced unnoticed.
        self._verified = False
        self._failed_rounds = 0
        self._last_error = ""
        self._size = INITIAL_SEQUENCES

    def start(self, emit: Callable[[Event], None]) -> None:
        self._emit = emit
        self._bundler = Bundler(emit)
        self._thread.start()

    def submit(self, requests: Sequence[Request]) -> None:
        self._call(self._begin, requests)

    def cancel(self, ids: Sequence[int]) -> None:
        self._call(self._drop, ids)

    def close(self) -> None:
        self._call(self._ended.set)
        self._thread.join(timeout=10)

    def _call(self, action: Callable[..., None], *args: Any) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed, and `Died` is on its way
            self._loop.call_soon_threadsafe(action, *args)

    def _run(self) -> None:
        with contextlib.closing(self._loop):
            self._loop.run_until_complete(self._serve())

    async def _serve(self) -> None:
        async with server_probe.open_session() as self._session:
            watcher = asyncio.create_task(self._report_errors(self._watch()))
            await self._ended.wait()
            tasks = [watcher, *self._tasks.values()]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _report_errors(self, work: Any) -> None:
        try:
            await work
        except Exception as error:
            if not self._ended.is_set():
                self._ended.set()
                self._bundler.flush()
                known = isinstance(error, ConfigError | EngineError)
                cause = server_api.redacted(str(error) if known else repr(error))
                self._emit(Died(cause, final=isinstance(error, ConfigError)))

    async def _watch(self) -> None:
        try:
            await self._verify_model(RECONNECT_SECONDS)
        except EngineError as error:
            raise ConfigError(f"{error} It had {RECONNECT_SECONDS:.0f} s to come back.") from None
        # Each request is a connection, and the pool sends twice as many as can run.
        max_size = min(MAX_SEQUENCES, allow_open_files() // 4)
        self._emit(
            Ready(self._context_length, kv_tokens=0, max_sequences=min(self._size, max_size))
        )
        while True:
            for _ in range(round(LOAD_SECONDS / FLUSH_SECONDS)):
                await asyncio.sleep(FLUSH_SECONDS)
                self._bundler.flush()
            if self._tasks and (load := await self._load()):
                self._resize(min(next_size(self._size, len(self._tasks), load), max_size))
            elif self._verified and self._size < INITIAL_SEQUENCES:  # after a 429
                self._resize(min(self._size + 1, max_size))

    async def _load(self) -> Load | None:
        with contextlib.suppress(ValueError, *server_probe.NETWORK_ERRORS):
            async with self._session.get(
                f"{self._url}/metrics", timeout=server_probe.ANSWER_TIMEOUT
            ) as response:
                return server_api.read_load(await response.text()) if response.ok else None
        return None

    def _resize(self, size: int) -> None:
        if size != self._size:
            self._size = size
            self._emit(Resized(size))

    async def _verify_model(self, seconds: float) -> None:
        found = await server_probe.fetch_model(self._session, self._url, self._spec, seconds)
        if found != self._served:
            raise ConfigError(
                f"{self._url} had {self._served}, and now has {found}. Restart it with its "
                "earlier settings and use -r, or score the new model in a new run."
            )

    async def _wait_until_verified(self) -> None:
        async with self._verifying:
            if self._verified:
                return
            if self._last_error:
                if self._failed_rounds == MAX_FAILED_ROUNDS:
                    raise EngineError(f"{self._url} keeps failing: {self._last_error}")
                await asyncio.sleep(server_probe.backoff_seconds(self._failed_rounds))
                self._failed_rounds, self._last_error = self._failed_rounds + 1, ""
            await self._verify_model(seconds=4)
            self._verified = True

    def _begin(self, requests: Sequence[Request]) -> None:
        for request in requests:
            self._tasks[request.id] = self._loop.create_task(
                self._report_errors(self._run_request(request))
            )

    def _drop(self, ids: Sequence[int]) -> None:
        for request_id in ids:
            if task := self._tasks.pop(request_id, None):
                task.cancel()  # its connection closes, and so the server aborts it
        self._verified &= bool(self._tasks)

    async def _run_request(self, request: Request) -> None:
        try:
            await self._wait_until_verified()
            await self._post(request)
        except BadImage as problem:
            self._emit(Rejected(request.id, "bad_input", str(problem)))
        except (RetryableError, *server_probe.NETWORK_ERRORS) as error:
            status = error.status if isinstance(error, RetryableError) else 0
            if status == 429 and self._verified:
                self._resize(max(1, self._size // 2))
            self._verified, self._last_error = False, server_api.redacted(repr(error))
            self._bundler.flush()
            self._emit(Interrupted(request.id, self._last_error, caused_by_request=status == 500))
        finally:
            self._tasks.pop(request.id, None)
            self._verified &= bool(self._tasks)

    async def _post(self, request: Request) -> None:
        arguments = request, self._served.name, self._spec
        if request.media:
            route, body = await asyncio.to_thread(server_api.route_and_body, *arguments)
        else:
            route, body = server_api.route_and_body(*arguments)
        refusal = await self._exchange(request, route, body)
        if refusal and request.media and classify(refusal) is Fault.PROMPT_TOO_LONG:
            # Only the server knows how much room the images leave. The pool applies the output
            # limit.
            route, body = await asyncio.to_thread(server_api.route_and_body, *arguments)
            refusal = await self._exchange(request, route, body | {"max_tokens": None})
        if refusal and request.media and (fault := classify(refusal)) is not Fault.TOO_MANY_IMAGES:
            too_long = fault is Fault.PROMPT_TOO_LONG
            self._emit(
                Rejected(request.id, "prompt_too_long" if too_long else "bad_input", refusal)
            )
        elif refusal:
            self._emit(Refused(request.id, refusal))

    async def _exchange(self, request: Request, route: str, body: dict[str, Any]) -> str | None:
        """Send one request and emit its results. Return the server's reason if it refuses."""
        async with self._session.post(self._url + route, json=body) as response:
            if not response.ok:
                cause = f"HTTP {response.status}: {await response.text()}"
                # A 401 or a 404 may mean that the server was replaced, which the next check
                # detects.
                if response.status not in REFUSALS:
                    raise RetryableError(cause, response.status)
                return server_api.redacted(cause)
            if request.scored:
                total = server_api.total_logprob(request, await response.json())
                self._failed_rounds = 0
                self._emit(Scored(request.id, total))
                return None
            return await self._stream(request, response)

    async def _stream(self, request: Request, response: aiohttp.ClientResponse) -> str | None:
        count = 0
        async for line in response.content:
            if line.startswith(b"data: [DONE]"):  # how vLLM fails a request before its first token
                raise RetryableError("the server ended a request without finishing it", status=500)
            if not (line.startswith(b"data: {") and line.endswith(b"\n")):
                continue
            event = msgspec.json.decode(line[len(b"data: ") :])
            # A refusal by the engine arrives inside the stream, after the HTTP status 200.
            if isinstance(error := event.get("error"), dict) and error.get("code") in REFUSALS:
                return server_api.redacted(f"HTTP {error['code']}: {error.get('message')}")
            if request.media and (prompt := event.get("prompt_token_ids")):
                self._emit(Sized(request.id, len(prompt) - len(request.tokens)))
            tokens, ending = self._read(event)
            count += len(tokens)
            if tokens:
                self._failed_rounds = 0
            # The server may have a lower output limit of its own. The pool then continues the
            # sample.
            if ending == "length" and count < request.sampling["max_tokens"] and not request.media:
                self._bundler.add([(request.id, tokens, None)])
                self._bundler.flush()
                self._emit(
                    Interrupted(
                        request.id, "the server's own output limit", caused_by_request=not count
                    )
                )
                return None
            if tokens or ending:
                self._bundler.add([(request.id, tokens, ending)])
            if ending:
                return None
        raise RetryableError("the stream ended early")

    def _read(self, event: dict[str, Any]) -> tuple[list[int], Ending | None]:
        choice = (event.get("choices") or [{}])[0]
        tokens, reason = choice.get("token_ids") or [], choice.get("finish_reason")
        if "error" in event or reason in ("abort", "error"):
            raise RetryableError(f"the server ended a request: {event.get('error', reason)}")
        contents = [value for key, value in (choice.get("delta") or {}).items() if key != "role"]
        if choice.get("token_ids") is None and any([choice.get("text"), *contents]):
            raise ConfigError(
                f"{self._url} sends no token ids. It needs vLLM 0.13 or later, and any gateway "
                "in front of it must forward return_token_ids."
            )
        return tokens, ENDINGS.get(reason, "stop") if reason else None
