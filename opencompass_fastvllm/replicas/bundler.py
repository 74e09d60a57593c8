"""Batches streamed tokens, so that the pool handles one event for many tokens."""

import time
from collections.abc import Callable, Iterable

from opencompass_fastvllm.replicas.protocol import Chunk, Streamed

FLUSH_SECONDS = 0.1


class Bundler:
    def __init__(self, send: Callable[[Streamed], None]) -> None:
        self._send = send
        self._buffered: dict[int, list[int]] = {}
        self._flushed_at = time.monotonic()

    def add(self, chunks: Iterable[Chunk]) -> None:
        """Buffer tokens. A finished request is sent at once, so that the next one can start."""
        ended: list[Chunk] = []
        for request_id, tokens, ending in chunks:
            self._buffered.setdefault(request_id, []).extend(tokens)
            if ending:
                ended.append((request_id, self._buffered.pop(request_id), ending))
        if ended:
            self._send(Streamed(ended))
        if time.monotonic() - self._flushed_at >= FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        buffered, self._buffered, self._flushed_at = self._buffered, {}, time.monotonic()
        if buffered:
            self._send(Streamed([(key, tokens, None) for key, tokens in buffered.items()]))
